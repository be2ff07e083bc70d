// Many steps of collectives, queued back to back on ranks that fall behind each other at random.
import type { Operation } from '../../../src/addon/ops.js';
import type { BufferFormat, Device } from '../../../src/addon/types.js';
import { defaultOutput, resultWordsFor } from '../../../src/channel/step-writer.js';
import { filled, readFloats } from '../../support/kernels.js';
import { Random } from '../../support/random.js';
import type { RankContext } from '../../support/ranks.js';
import { decodeResults, encodeStep, resultWordsOf } from '../../support/steps.js';
import { type Request, referenceSample } from './reference-sampler.js';
import { request, unevenShares } from './sample-cases.js';

export interface StressOutcome {
  readonly residuals: Float32Array[];
  readonly tokens: number[];
}

// A step reduces each of these in turn, so neighbouring calls differ in size and never carry the same data.
const WIDTHS = [32, 1056, 32, 512, 2080, 1056, 96];
// Sizes that a graph serves with no padding.
const ROW_COUNTS = [1, 1, 1, 2, 3, 4, 8, 1, 1, 2, 3, 4, 1, 1, 2, 32];
const MAX_ROWS = Math.max(...ROW_COUNTS);
const VOCABULARY = 100;
const LOGITS = new Random(1).floats(MAX_ROWS * VOCABULARY, 2);

export const CALLS_A_STEP = WIDTHS.length + 1;

// Whole numbers, so that every sum is exact and one stale or missing packet shows.
function partialOf(rank: number, call: number): Float32Array {
  return new Random(100 * rank + call).floats(MAX_ROWS * (WIDTHS[call] as number), 20).map(Math.round);
}

const logitsOf = (row: number): Float32Array => LOGITS.subarray(row * VOCABULARY, (row + 1) * VOCABULARY);

function requestsOf(step: number): Request[] {
  const random = new Random(step);
  return Array.from({ length: ROW_COUNTS[random.below(ROW_COUNTS.length)] as number }, (_, row) =>
    request(logitsOf(row), { temperature: 1, seedLow: random.bits(), topP: random.below(8) === 0 ? 0.7 : 1 }),
  );
}

export function expectedStressOutcome(ranks: number, steps: number): StressOutcome {
  const requests = Array.from({ length: steps }, (_, step) => requestsOf(step));
  const uses = Array.from({ length: MAX_ROWS }, (_, row) => requests.filter(({ length }) => length > row).length);
  const residuals = WIDTHS.map((width, call) => {
    const partials = Array.from({ length: ranks }, (_, rank) => partialOf(rank, call));
    return Float32Array.from({ length: MAX_ROWS * width }, (_, i) =>
      partials.reduce((sum, partial) => sum + (partial[i] as number) * (uses[Math.floor(i / width)] as number), 0),
    );
  });
  return { residuals, tokens: requests.flat().map((each) => referenceSample(each, 'raw_logprobs').token) };
}

function compileStep(device: Device, { rank, size }: RankContext) {
  const buffer = (format: BufferFormat, rows: number, width: number) => device.createBuffer({ format, rows, width });
  const shared = {
    step: buffer('i32', 1, 32 * MAX_ROWS),
    paging: { rows: buffer('i32', MAX_ROWS, 4), pageTable: buffer('i32', MAX_ROWS, 1), pageSize: 16 },
    lastSampled: buffer('i32', 1, MAX_ROWS),
    tokenCache: buffer('i32', 16 * MAX_ROWS, 1),
  };
  const reductions = WIDTHS.map((width, call) => ({
    kind: 'all_reduce_rms_norm' as const,
    partial: filled(device, 'f32', width, partialOf(rank, call)),
    residual: buffer('f32', MAX_ROWS, width),
    accumulate: true,
    weight: buffer('f32', 1, width),
    epsilon: 1,
    output: buffer('operand', MAX_ROWS, width),
  }));
  const firstToken = unevenShares(VOCABULARY, size);
  const [first = 0, end = 0] = firstToken.slice(rank);
  const share = LOGITS.filter((_, i) => i % VOCABULARY >= first && i % VOCABULARY < end);
  const logits = filled(device, 'f32', end - first, share);
  const operations: Operation[] = [
    { kind: 'begin_step', ...shared, frequencies: buffer('f32', 1, 16), cosSin: buffer('f32', MAX_ROWS, 32) },
    ...reductions,
    {
      kind: 'sample',
      ...shared,
      logits,
      firstToken,
      mode: 'raw_logprobs',
      results: buffer('i32', 1, MAX_ROWS * resultWordsFor(defaultOutput())),
    },
  ];
  const program = device.compile(operations.map((operation) => ({ ...operation, name: operation.kind })));
  device.captureGraphs([program]);
  return { program, residuals: reductions.map(({ residual }) => residual) };
}

export function runStress(device: Device, context: RankContext, steps: number): StressOutcome {
  const { program, residuals } = compileStep(device, context);
  const skew = new Random(context.rank);
  const never = new Int32Array(new SharedArrayBuffer(4));
  const inFlight: Int32Array[] = [];
  const tokens: number[] = [];
  const collect = (): void => {
    const step = inFlight.shift() as Int32Array;
    const results = new Int32Array(resultWordsOf(step));
    device.collect(results);
    tokens.push(...decodeResults(step, results).map(({ token }) => token));
  };
  for (let index = 0; index < steps; index++) {
    const requests = requestsOf(index);
    const step = encodeStep({
      rows: requests.map((_, sequence) => ({ token: 0, position: 0, sequence })),
      pages: requests.map((_, sequence) => ({ sequence, index: 0, page: sequence })),
      outputs: requests.map(({ temperature, seedLow, topP }, row) => ({ row, temperature, seedLow, topP })),
    });
    if (skew.below(2 * context.size) === 0) Atomics.wait(never, 0, 0, skew.below(8));
    device.submit(program, step);
    if (inFlight.push(step) === 2) collect();
  }
  collect();
  return { residuals: residuals.map((residual) => readFloats(device, residual)), tokens };
}
