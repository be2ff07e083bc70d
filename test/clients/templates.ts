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
import { DEEPSEEK_V3_TEMPLATE, DEMO_TEMPLATE } from '../text/demo.js';
import { PYTHON, run } from './programs.js';
import { randomTemplate, VARIABLES } from './template-grammar.js';

const SEED = Number(process.env.OCTAVO_TEST_SEED ?? 1);
const RANDOM_TEMPLATES = 20_000;
const CHATS = 200;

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

  const differences = cases.flatMap((each, index) => {
    const [ours, theirs] = [render(each), results[index] as Outcome];
    // Octavo writes a range as a list.
    if (ours.text === theirs.text || theirs.error?.includes('type range is not JSON')) return [];
    return `${JSON.stringify(each.source.slice(0, 400))}\n  Octavo: ${JSON.stringify(ours)}\n  Python: ${JSON.stringify(theirs)}`;
  });
  if (differences.length > 0) {
    const shortest = differences.sort((a, b) => a.length - b.length).slice(0, 40);
    throw new Error(`${differences.length} of ${cases.length} differ, such as:\n${shortest.join('\n')}`);
  }
  const texts = results.filter(({ text }) => text !== undefined).length;
  if (texts < cases.length / 2) throw new Error(`Python rendered only ${texts} of ${cases.length}`);
  return `of ${cases.length} renderings, ${texts} give Python's text, and Python refuses the rest`;
}
