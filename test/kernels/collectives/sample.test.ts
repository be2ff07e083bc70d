import { describe, expect, test } from 'vitest';
import type { LogprobsMode } from '../../../src/addon/ops.js';
import { logSoftmax } from '../../../src/checks/formulas.js';
import {
  addon,
  FULL,
  filled,
  NO_CUDA,
  openCpu,
  openCuda,
  readFloats,
  readInts,
  runOperations,
  using,
} from '../../support/kernels.js';
import { Random } from '../../support/random.js';
import {
  type DecodedOutput,
  decodeResults,
  encodeStep,
  OutputStatus,
  resultWordsOf,
  SAMPLE,
} from '../../support/steps.js';
import { CPU, GPUS, onEachChoice } from './devices.js';
import { processedLogits, type Request, referenceSample } from './reference-sampler.js';
import {
  NEVER_SAMPLED,
  randomRequests,
  request,
  runSample,
  type SampleCase,
  type SampleOutcome,
  sampleAll,
  unevenShares,
} from './sample-cases.js';

const MODES: readonly LogprobsMode[] = ['raw_logprobs', 'raw_logits', 'processed_logprobs', 'processed_logits'];
const CASES = new URL('./sample-cases.ts', import.meta.url);

function expectMatchesReference({ requests, mode, rowOf }: SampleCase, outcome: SampleOutcome): void {
  const ids = ({ token, rank, status, top, logprobTokens }: DecodedOutput) => ({
    token,
    rank,
    status,
    entries: [...top, ...logprobTokens].map((entry) => entry.token),
  });
  const values = ({ logprob, top, logprobTokens }: DecodedOutput) => [
    logprob,
    ...[...top, ...logprobTokens].map(({ value }) => value),
  ];
  const lastSampled = new Int32Array(requests.length).fill(NEVER_SAMPLED);
  for (const [output, actual] of decodeResults(outcome.step, outcome.results).entries()) {
    const asked = requests[output] as Request;
    const expected = referenceSample(asked, mode);
    expect(ids(actual), `output ${output} in ${mode}`).toEqual(ids(expected));
    // A few float32 roundings of a value, and of a sum over the vocabulary.
    const actualValues = values(actual);
    const wrong = values(expected).filter((value, i) => {
      const its = actualValues[i] as number;
      return its !== value && !(Math.abs(its - value) < 1e-5 * (1 + Math.abs(value)));
    });
    expect(wrong, `output ${output} in ${mode}`).toEqual([]);
    // Clients tell a greedy token by exact equality with the best entry.
    for (const entry of actual.top) if (entry.token === actual.token) expect(entry.value).toBe(actual.logprob);
    if (asked.target === SAMPLE) lastSampled[rowOf?.[output] ?? output] = expected.token;
  }
  expect(outcome.lastSampled).toEqual(lastSampled);
}

function edgeCases(ranks: number): SampleCase[] {
  const vocabulary = 300;
  const firstToken = unevenShares(vocabulary, ranks);
  const logits = new Random(5).floats(vocabulary, 2);
  const spoiled = (value: number) => logits.map((logit, token) => (token === vocabulary - 1 ? value : logit));
  const report = { topCount: 2, logprobTokens: [7] };
  // The output, 17 to 19, lies across two pages. Bans name the best token, so each that applies changes the sample.
  const best = logits.indexOf(Math.max(...logits));
  const history = Array.from({ length: 18 }, (_, position) => position + 2);
  const banning = (phrase: number[], until?: number) =>
    request(logits, { history, promptLength: 15, bans: [{ token: best, phrase, until }], ...report });
  const requests = [
    ...[[], [19], [17, 18, 19], [16, 17, 18, 19], [18], [17, 17, 19]].map((phrase) => banning(phrase)),
    ...[18, 19].map((until) => banning([], until)),
    request(logits, {
      history: [best, best],
      promptLength: 1,
      frequencyPenalty: -2,
      logitBias: new Map([[best, 5]]),
      bans: [[], [best]].map((phrase) => ({ token: best, phrase })),
    }),
    request(spoiled(Number.NaN), report),
    request(spoiled(Infinity), { temperature: 1 }),
    request(spoiled(-Infinity), { target: 3 }),
    request(logits, { allowed: new Set(), ...report }),
    request(logits, { allowed: new Set([4]), logitBias: new Map([[4, -Infinity]]), temperature: 1, topP: 0.5 }),
    request(logits, { allowed: new Set([vocabulary - 1]), temperature: 1, topK: 9, topP: 0.5, topCount: 4 }),
    request(new Float32Array(vocabulary), { topCount: 7 }),
    request(new Float32Array(vocabulary).fill(-0, 0, 100), { temperature: 1, topK: 3, topCount: 3 }),
    request(spoiled(6e4), { temperature: 0.01, ...report }),
    request(logits, { topCount: vocabulary, logprobTokens: [vocabulary - 1, 0, 0], temperature: 1, topK: 200 }),
  ];
  const oneRow = [1, 2, 3].map((seedLow) => request(logits, { temperature: 2, seedLow }));
  // Rows that top_p cuts once, several times, or so far down that it searches. Many tie, some at zero.
  const tied = logits.map(Math.round);
  const redrawn = [0.5, 0.15, 0.02].flatMap((topP) =>
    [1, 2, 3, 4].map((seedLow) => request(tied, { temperature: 8, topP, minP: seedLow === 4 ? 0.4 : 0, seedLow })),
  );
  return [
    { requests: redrawn, firstToken, mode: 'raw_logprobs' },
    { requests, firstToken, mode: 'raw_logprobs' },
    { requests: requests.slice(3), firstToken, mode: 'processed_logprobs' },
    { requests: [...oneRow, request(logits, { target: 9 })], rowOf: [0, 0, 0, 0], firstToken, mode: 'raw_logprobs' },
  ];
}

function randomCases(ranks: number, outputs: number): SampleCase[] {
  return MODES.map((mode, index) => {
    const vocabulary = [997, ranks + 2, 333, 60 * ranks][index] as number;
    return {
      requests: randomRequests(index + 10 * ranks, outputs, vocabulary),
      firstToken: unevenShares(vocabulary, ranks),
      mode,
    };
  });
}

function glm5Case(ranks: number, outputs: number): SampleCase {
  const logits = new Random(8).floats(154_880, 3);
  const requests = [
    request(logits, { temperature: 1, topP: 0.3, topCount: 5 }),
    ...randomRequests(3, outputs - 1, logits.length),
  ];
  const firstToken = Array.from({ length: ranks + 1 }, (_, rank) => (rank * logits.length) / ranks);
  return { requests, firstToken, mode: 'raw_logprobs' };
}

/** Chi-squared, in standard deviations from its mean (Wilson and Hilferty). Rare tokens share a cell. */
function surprise(tokens: readonly number[], probabilities: readonly number[]): number {
  const cells = new Map<number, { seen: number; expected: number }>();
  const cellOf = (token: number) => {
    const key = (probabilities[token] as number) * tokens.length < 5 ? -1 : token;
    if (!cells.has(key)) cells.set(key, { seen: 0, expected: 0 });
    return cells.get(key) as { seen: number; expected: number };
  };
  for (const [token, probability] of probabilities.entries())
    if (probability > 0) cellOf(token).expected += probability * tokens.length;
  for (const token of tokens) cellOf(token).seen++;
  const chiSquared = [...cells.values()].reduce(
    (sum, { seen, expected }) => sum + (seen - expected) ** 2 / expected,
    0,
  );
  const variance = 2 / (9 * (cells.size - 1));
  return (Math.cbrt(chiSquared / (cells.size - 1)) - (1 - variance)) / Math.sqrt(variance);
}

for (const kind of ['cpu', 'cuda'] as const) {
  const open = kind === 'cpu' ? openCpu : openCuda;
  const outputs = kind === 'cpu' ? 70 : FULL ? 30 : 6;

  describe.skipIf(kind === 'cuda' && NO_CUDA)(`sample on ${kind}`, () => {
    test('one rank agrees with the reference sampler', () => {
      const many = { requests: randomRequests(4, 140, 20), firstToken: [0, 20], mode: 'raw_logprobs' } as const;
      const cases = [...edgeCases(1), ...randomCases(1, outputs), many, ...(FULL ? [glm5Case(1, 3)] : [])];
      using(open(), (device) => {
        for (const each of cases) expectMatchesReference(each, runSample(device, 0, each));
      });
    });

    test.each(FULL ? [2, 3, 8, 16] : [kind === 'cpu' ? 8 : 3])(
      '%i ranks agree with it, and with each other bit for bit',
      async (ranks) => {
        const cases = [
          ...edgeCases(ranks),
          ...randomCases(ranks, outputs),
          ...(ranks === 8 ? [glm5Case(8, FULL ? 4 : 2)] : []),
        ];
        const choices = kind === 'cpu' ? [CPU] : [GPUS, ...(ranks <= 3 ? [{ ...GPUS, gpus: 1 }] : [])];
        const [first = [], ...others] = (await onEachChoice(ranks, choices, [CASES, sampleAll], cases)).flat();
        for (const [index, each] of cases.entries()) expectMatchesReference(each, first[index] as SampleOutcome);
        for (const other of others) expect(other).toEqual(first);
      },
    );

    test.runIf(kind === 'cuda')('refuses more tokens than its counts can hold', () => {
      const logits = new Float32Array(2_097_121);
      const tooMany = { requests: [request(logits)], firstToken: [0, logits.length], mode: 'raw_logprobs' } as const;
      using(open(), (device) => expect(() => runSample(device, 0, tooMany)).toThrow(/at most 2097120 tokens/));
    });

    test('an extreme penalty still gives a token', () => {
      const logits = Float32Array.of(-50, 50, -60);
      const history = [0, 1, 2];
      const requests = [
        request(logits, { history, temperature: 0.01, repetitionPenalty: 1e-38, topP: 0.9 }),
        request(logits, { history, temperature: 0.01, repetitionPenalty: 1e38, allowed: new Set([2]) }),
      ];
      const { step, results } = using(open(), (device) =>
        runSample(device, 0, { requests, firstToken: [0, 3], mode: 'raw_logprobs' }),
      );
      expect(decodeResults(step, results)).toMatchObject([1, 2].map((token) => ({ token, status: OutputStatus.ok })));
    });

    test('pick_outputs ends the results with a checksum that any one value changes', () => {
      const width = 2560;
      const changed = [0, 700, width - 1];
      const first = new Random(2).floats(width);
      const rows = [first, first, ...changed.map((column) => first.with(column, 2))];
      const step = encodeStep({
        rows: rows.map((_, position) => ({ token: 0, position, sequence: 0 })),
        outputs: rows.map((_, row) => ({ row })),
      });
      using(open(), (device) => {
        const input = filled(device, 'operand', width, Float32Array.from(rows.flatMap((row) => [...row])));
        const output = device.createBuffer({ format: 'operand', rows: rows.length + 1, width });
        const results = device.createBuffer({ format: 'i32', rows: 1, width: resultWordsOf(step) + 1 });
        runOperations(
          device,
          [{ kind: 'pick_outputs', step: filled(device, 'i32', step.length, step), input, output, results }],
          { rows: rows.length, outputs: rows.length + 1 },
        );
        const words = [...readInts(device, results)];
        const checksums = words.splice(-rows.length - 1, rows.length);
        expect(new Set(words)).toEqual(new Set([0]));
        expect(checksums[1]).toBe(checksums[0]);
        expect(new Set(checksums).size).toBe(1 + changed.length);
      });
    });

    test('pick_outputs copies the named rows and pads with zeros', () => {
      const width = 96;
      const step = encodeStep({
        rows: [0, 1, 2, 3].map((position) => ({ token: 0, position, sequence: 0 })),
        outputs: [{ row: 3 }, { row: 1 }, { row: 3 }],
      });
      using(open(), (device) => {
        const input = filled(device, 'operand', width, new Random(1).floats(4 * width));
        const output = filled(device, 'operand', width, new Float32Array(5 * width).fill(1));
        runOperations(
          device,
          [{ kind: 'pick_outputs', step: filled(device, 'i32', step.length, step), input, output }],
          { rows: 4, outputs: 4 },
        );
        const rows = readFloats(device, input);
        const picked = [3, 1, 3].flatMap((row) => [...rows.subarray(row * width, (row + 1) * width)]);
        expect([...readFloats(device, output)]).toEqual([...picked, ...Array(width).fill(0), ...Array(width).fill(1)]);
      });
    });
  });
}

test.each(addon.cpuIsas)('the %s loops agree with the reference sampler', (isa) => {
  using(openCpu({ isa }), (device) => {
    for (const each of [...edgeCases(1), ...randomCases(1, 8)])
      expectMatchesReference(each, runSample(device, 0, each));
  });
});

describe('samples follow the distribution', () => {
  const logits = new Random(2).floats(50, 1.5);
  const sampleCount = FULL ? 60_000 : 6000;
  const bySeed = (trial: number) => ({ seedLow: trial });
  test.each([
    ['over seeds', { temperature: 1 }, bySeed],
    ['over high seed words', { temperature: 2 }, (trial: number) => ({ seedHigh: trial })],
    [
      'over positions',
      { temperature: 1 },
      (trial: number) => ({ seedLow: trial >> 5, history: Array(1 + (trial & 31)).fill(0) }),
    ],
    ['under top_p', { temperature: 0.7, topP: 0.8 }, bySeed],
    ['under top_k and min_p', { temperature: 1.5, topK: 12, minP: 0.1 }, bySeed],
  ])('%s', (_, settings, vary) => {
    const requests = Array.from({ length: sampleCount }, (_, trial) =>
      request(logits, { ...settings, ...vary(trial) }),
    );
    const tokens: number[] = [];
    using(openCpu(), (device) => {
      for (let first = 0; first < sampleCount; first += 1000) {
        const batch = requests.slice(first, first + 1000);
        tokens.push(
          ...runSample(device, 0, { requests: batch, firstToken: [0, 50], mode: 'raw_logprobs' }).lastSampled,
        );
      }
    });
    const probabilities = (temperature: number) =>
      logSoftmax(processedLogits(request(logits, { ...settings, temperature }))).map(Math.exp);
    expect(Math.abs(surprise(tokens, probabilities(settings.temperature)))).toBeLessThan(3.5);
    expect(surprise(tokens, probabilities(settings.temperature * 1.3))).toBeGreaterThan(3.5);
  });
});
