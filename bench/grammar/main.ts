// What grammars cost on a real vocabulary: the time from a request's grammar to its first mask, and each later mask.
import { readFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { percentile } from '../../src/bench/percentile.js';
import { fixed, type Line } from '../../src/bench/table.js';
import { openModelFile } from '../../src/gguf/model-file.js';
import { compile } from '../../src/text/grammar/compile.js';
import { COMPILE_SECONDS, type Grammar } from '../../src/text/grammar/grammar.js';
import createFactory from '../../src/text/matching/constraints.js';
import { hasBit } from '../../src/text/matching/mask.js';
import { Matchers } from '../../src/text/matching/matchers.js';
import { PLAIN_TEXT } from '../../src/text/parsers/shape.js';
import { Tokenizer } from '../../src/text/tokenizer.js';
import { readVocabulary, Vocabulary } from '../../src/text/vocabulary.js';
import { printTable } from '../../test/support/print-table.js';
import { type Case, otherCases, realSchemas, schemaOf, toolLists } from './cases.js';

const { values } = parseArgs({
  options: {
    vocabulary: { type: 'string', default: '../shared/vocab/ggml-vocab-deepseek-llm.gguf' },
    schemas: { type: 'string', default: '../shared/schemas/sample.jsonl' },
    // For a machine that has other work. It is the whole process's, so it includes V8's own compiler and collector.
    'cpu-time': { type: 'boolean', default: false },
  },
});

function now(): number {
  if (!values['cpu-time']) return performance.now();
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
}

const data = readVocabulary(openModelFile(values.vocabulary).metadata);
const vocabulary = new Vocabulary(data);
const tokenizer = new Tokenizer(vocabulary);
const factory = createFactory({ vocabulary: { ...data, merges: [] }, compileSeconds: COMPILE_SECONDS });
const real = realSchemas(readFileSync(values.schemas, 'utf8'));

/** Through the server's own threads, each grammar for the first time. */
async function compileLine(name: string, grammars: readonly Grammar[]): Promise<Line> {
  const times: number[] = [];
  for (const grammar of grammars) {
    const started = now();
    const constraint = await factory({ grammar, shape: PLAIN_TEXT }, new AbortController().signal);
    times.push(now() - started);
    constraint.dispose();
  }
  return {
    Grammar: name,
    Count: times.length,
    Median: fixed(percentile(times, 0.5), 1),
    Most: fixed(Math.max(...times), 1),
  };
}

/** A text is followed as far as the grammar allows: a published instance may have its properties in another order. */
async function maskLine(name: string, cases: readonly Case[], matchers: Matchers): Promise<Line> {
  const times: number[] = [];
  for (const { grammar, texts } of cases) {
    const { lark } = compile(JSON.stringify(grammar));
    for (const text of texts) {
      matchers.open(0, lark);
      let steps: number[] = [];
      for (const token of await tokenizer.encode(text)) {
        const started = now();
        matchers.advance(0, steps);
        const mask = matchers.mask(0) as Int32Array;
        // The first mask includes compiling, which the other table times.
        if (steps.length > 0) times.push(now() - started);
        if (!hasBit(mask, token)) break;
        steps = [token];
      }
      matchers.close(0);
    }
  }
  const [Median, p99] = [0.5, 0.99].map((share) => fixed(percentile(times, share))) as [string, string];
  return { Grammar: name, Masks: times.length, Median, p99, Most: fixed(Math.max(...times)) };
}

const clock = `${data.tokens.length} tokens, ms of ${values['cpu-time'] ? 'CPU' : 'wall-clock'} time`;
const compiles = [
  await compileLine('The first, which starts the threads', [schemaOf({ type: 'object' })]),
  await compileLine(
    'A real schema',
    real.map(({ grammar }) => grammar),
  ),
  await compileLine(
    'maxLength of about 255',
    [253, 254, 255].map((maxLength) => schemaOf({ type: 'string', maxLength })),
  ),
];
for (const [name, grammars] of toolLists(real)) compiles.push(await compileLine(name, grammars));
printTable(`To the first mask (${clock})`, compiles);

const matchers = new Matchers(vocabulary);
const masks = [await maskLine('Real schemas, on their valid instances', real, matchers)];
for (const [name, each] of otherCases()) masks.push(await maskLine(name, [each], matchers));
printTable(`A mask (${clock})`, masks);
