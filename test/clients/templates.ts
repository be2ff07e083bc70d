// Holds the template interpreter against Python's jinja2, on seeded templates and on real ones with seeded chats.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { messageOf } from '../../src/errors.js';
import { packagePath } from '../../src/package-root.js';
import { parseJson } from '../../src/text/json/parse.js';
import type { JsonObject } from '../../src/text/json/spelling.js';
import { compileTemplate } from '../../src/text/template/interpreter.js';
import { pick } from '../fuzz/values.js';
import { Random } from '../support/random.js';
import { DEEPSEEK_V3_TEMPLATE, DEMO_TEMPLATE } from '../support/text/demo.js';
import { PYTHON, run } from './programs.js';
import { randomTemplate, VARIABLES } from './template-grammar.js';

const SEED = Number(process.env.OCTAVO_TEST_SEED ?? 1);
const RANDOM_TEMPLATES = 30_000;
const CHATS = 200;

/** All that Octavo may refuse where Python renders: its words in docs/models.md, and its error. */
const REFUSED: Readonly<Record<string, RegExp>> = {
  '`with`': /^Unknown statement type: with$/,
  'recursive loops': /^a recursive loop is/,
  'nested loop targets': /^Cannot unpack non-identifier type/,
  'a filter on a `set` block': /^a filter on a set block is/,
  'a chain of filters on a `filter` block': /^a chain of filters on a block is/,
  '`call` on a macro that does not use `caller`': /^a call block with no caller is/,
  'a loop that changes its own condition': /^a loop that changes its own condition is/,
  '`loop.cycle`, `loop.changed`, `loop.depth`': /^loop\.(cycle|changed|depth0?) is/,
  '`cycler`, `joiner`': /^(cycler|joiner) is undefined$/,
  '`attr`, `center`, `forceescape`, `truncate`, `wordcount`':
    /^the filter (attr|center|forceescape|truncate|wordcount) is/,
  '`escaped`': /^the test escaped is/,
  '`casefold`, `center`, `expandtabs`, `swapcase`': /has no '(casefold|center|expandtabs|swapcase)'$/,
  '`isascii`, `isdecimal`, `isidentifier`, `isnumeric`, `isprintable`, `istitle`':
    /has no 'is(ascii|decimal|identifier|numeric|printable|title)'$/,
  'literals such as `0x1f` and `1_000`': /^the number [-+]?\d+[x_]/,
  'octal escapes': /^Unexpected escaped character: \d$/,
  'arithmetic on integers past 2^53': /^arithmetic on integers past/,
  "`int`'s `base`": /^a base other than 10 is/,
  '`round` to fewer than 0 or more than 20 places': /^rounding to -?\d+ places is/,
  '`batch` below 1': /^a batch of no items is/,
  'keys other than strings, integers and None':
    /^a key of type (bool|float|tuple|range|Markup|Namespace|generator|dict_values) is/,
  'the types `a`, `c`, `g` and `n`, and `#`, `*` and `=`': /^the format [%{].*([acgG#*=]|!a).* is/,
  'fields with a path or a field inside': /^the format \{(\d[.[]|:\{)/,
  'a precision other than for `e`, `f`, `%` and text': /^the format [%{].*\.\d+[diboxX]?\}? is/,
  'grouping with `0` or with `b`, `o` and `x`': /^the format \{:(.*0\d*[,_]|.*[,_][boxX])/,
  'set operations on `keys()` and `items()`': /^(these have no order|- does not take these):.*dict_(keys|items)/,
  'formatting a `safe` string': /^formatting a safe string is/,
  'printing a generator, a function or a slice of a range': /^printing a (generator|function|slice of a range) is/,
};

/** The page lists this too: Python may never read the item that fails. */
const FAILS_PAST_BREAK = /^the \w+ has no .*\n.*\{% for [^%]*(attr|map)\(.*\{% break/s;

const isListed = (error: string, source: string): boolean =>
  Object.values(REFUSED).some((pattern) => pattern.test(error)) || FAILS_PAST_BREAK.test(`${error}\n${source}`);

interface Case {
  readonly source: string;
  /** JSON. */
  readonly variables: string;
}

interface Outcome {
  readonly text?: string;
  readonly error?: string;
}

function randomChat(random: Random): string {
  const text = (): string => pick(random, ['', 'Hi', '\n  indented\n', '<think>\nSo\n</think>\n\n It is 👋', 'a "b"']);
  const json = '{"b": 1.0, "1": [null, true], "é": "it\'s"}';
  const call = (): object => ({
    id: 'a',
    type: 'function',
    function: { name: 'f', arguments: pick(random, [json, 'JSON']) },
  });
  const message = (): object =>
    pick(random, [
      { role: pick(random, ['system', 'user', 'assistant', 'tool']), content: text() },
      { role: 'user', content: [{ type: 'text', text: text() }] },
      {
        role: 'assistant',
        content: pick(random, [null, text()]),
        reasoning_content: text(),
        tool_calls: [call(), call()],
      },
    ]);
  return JSON.stringify({
    messages: Array.from({ length: 1 + random.below(4) }, message),
    tools: pick(random, [null, [{ type: 'function', function: { name: 'f', parameters: 'JSON' } }]]),
    add_generation_prompt: pick(random, [true, false]),
    enable_thinking: pick(random, [true, false, undefined]),
    bos_token: '<s>',
  }).replaceAll('"JSON"', json);
}

function render({ source, variables }: Case): Outcome {
  try {
    return { text: compileTemplate(source)(parseJson(variables) as JsonObject) };
  } catch (error) {
    // JavaScript's own would be a fault of the interpreter's, and no refusal.
    if (error instanceof TypeError) throw new Error(`${source}: ${error.stack}`);
    return { error: messageOf(error) };
  }
}

export async function checkTemplates(_url: string, folder: string): Promise<string> {
  const random = new Random(SEED);
  const cases: Case[] = [
    ...Array.from({ length: RANDOM_TEMPLATES }, () => ({ source: randomTemplate(random), variables: VARIABLES })),
    ...[DEMO_TEMPLATE, DEEPSEEK_V3_TEMPLATE].flatMap((source) =>
      Array.from({ length: CHATS }, () => ({ source, variables: randomChat(random) })),
    ),
  ];
  writeFileSync(join(folder, 'cases.json'), JSON.stringify(cases));
  const script = packagePath('test/clients/render_templates.py');
  const { code, output } = await run(folder, PYTHON, ['-B', script, 'cases.json', 'results.json']);
  if (code !== 0) throw new Error(output);
  const results: Outcome[] = JSON.parse(readFileSync(join(folder, 'results.json'), 'utf8'));

  const page = readFileSync(packagePath('docs/models.md'), 'utf8').toLowerCase();
  const untold = Object.keys(REFUSED).filter((words) => !page.includes(words.toLowerCase()));
  if (untold.length > 0) throw new Error(`docs/models.md does not list ${untold.join('; ')}`);

  let [same, refused] = [0, 0];
  const differences = cases.flatMap((each, index) => {
    const [ours, theirs] = [render(each), results[index] as Outcome];
    // Octavo writes a range as a list.
    if (theirs.error?.includes('type range is not JSON') || (ours.error !== undefined && theirs.error)) return [];
    if (ours.text === theirs.text) same++;
    else if (index < RANDOM_TEMPLATES && isListed(ours.error ?? '', each.source)) refused++;
    else
      return `${JSON.stringify(each.source.slice(0, 400))}\n  Octavo: ${JSON.stringify(ours)}\n  Python: ${JSON.stringify(theirs)}`;
    return [];
  });
  if (differences.length > 0) {
    const shortest = differences.sort((a, b) => a.length - b.length).slice(0, 40);
    throw new Error(`${differences.length} of ${cases.length} differ, such as:\n${shortest.join('\n')}`);
  }
  if (same + refused < cases.length / 2) throw new Error(`Python rendered only ${same + refused} of ${cases.length}`);
  if (refused > same / 2) throw new Error(`Octavo refused ${refused}, and rendered only ${same}`);
  return `of ${cases.length} renderings, ${same} give Python's text, ${refused} are refused by name, and Python refuses the rest`;
}
