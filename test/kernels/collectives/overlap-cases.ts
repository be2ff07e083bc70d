// A prefill step of a router and an all-reduce, which one rank begins long before the other.
import type { Operation } from '../../../src/addon/ops.js';
import type { BufferFormat, Device } from '../../../src/addon/types.js';
import { countWork, readWork } from '../../support/emulator/counters.js';
import { filled, readFloats } from '../../support/kernels.js';
import { Random } from '../../support/random.js';
import type { RankContext } from '../../support/ranks.js';
import { encodeStep } from '../../support/steps.js';
import { type DeviceChoice, openRank } from './devices.js';

const [ROWS, WIDTH, EXPERTS, USED] = [150, 96, 8, 2];
const PATIENCE_MS = 60_000;

export interface HeadStart {
  readonly choice: DeviceChoice;
  /** The second rank begins once the first has ended this many routers. */
  readonly routers: number;
}

export interface HeadStartOutcome {
  /** The kernels that had ended on this rank when the second rank began, and those that ended in all. */
  readonly early: string[];
  readonly all: string[];
  readonly results: Float32Array[];
}

function compileStep(device: Device, rank: number) {
  const buffer = (format: BufferFormat, rows: number, width: number) => device.createBuffer({ format, rows, width });
  const random = (rows: number, seed: number) => filled(device, 'f32', WIDTH, new Random(seed).floats(rows * WIDTH));
  const paging = { rows: buffer('i32', ROWS, 4), pageTable: buffer('i32', 1, 1), pageSize: 256 };
  const shared = {
    step: buffer('i32', 1, 8 * ROWS),
    paging,
    lastSampled: buffer('i32', 1, 1),
    tokenCache: buffer('i32', 256, 1),
  };
  const [normed, weights] = [random(ROWS, 2), buffer('f32', ROWS, USED)];
  const route: Operation = {
    kind: 'route',
    rows: paging.rows,
    input: normed,
    weight: random(EXPERTS, 3),
    gate: 'sigmoid',
    groups: 1,
    groupsUsed: 1,
    normalize: true,
    scale: 1,
    experts: buffer('i32', ROWS, USED),
    weights,
  };
  const operations: Operation[] = [
    { kind: 'begin_step', ...shared, frequencies: buffer('f32', 1, 16), cosSin: buffer('f32', ROWS, 32) },
    route,
    {
      kind: 'all_reduce_rms_norm',
      partial: random(ROWS, 10 + rank),
      residual: random(ROWS, 4),
      accumulate: true,
      weight: random(1, 5),
      epsilon: 1,
      output: buffer('operand', ROWS, WIDTH),
      exactOutput: normed,
    },
    route,
    {
      kind: 'sample',
      ...shared,
      logits: buffer('f32', 1, 4),
      firstToken: [0, 4, 8],
      mode: 'raw_logprobs',
      results: buffer('i32', 1, 16),
    },
  ];
  return {
    program: device.compile(operations.map((each) => ({ ...each, name: each.kind }))),
    outputs: [normed, weights],
  };
}

async function waitForRouters(count: number): Promise<string[]> {
  for (const start = Date.now(); ; await new Promise((resolve) => setTimeout(resolve, 20))) {
    const ended = readWork(process.env.OCTAVO_EMULATOR_COUNTERS as string).kernels.map(({ kernel }) => kernel);
    if (ended.filter((name) => name === 'route_batch').length >= count || Date.now() - start > PATIENCE_MS)
      return ended;
  }
}

export async function runWithHeadStart(
  context: RankContext,
  { choice, routers }: HeadStart,
): Promise<HeadStartOutcome> {
  const device = openRank(context, choice);
  const { program, outputs } = compileStep(device, context.rank);
  const step = encodeStep({
    rows: Array.from({ length: ROWS }, (_, position) => ({ token: 0, position, sequence: 0 })),
    pages: [{ sequence: 0, index: 0, page: 0 }],
  });
  let early: string[] = [];
  const { kernels } = await countWork(async () => {
    if (context.rank === 0) {
      device.submit(program, step);
      early = await waitForRouters(routers);
    }
    context.tpGroup.exchange(0);
    if (context.rank !== 0) device.submit(program, step);
    device.collect(new Int32Array(16));
  });
  const results = outputs.map((output) => readFloats(device, output));
  device.close();
  return { early, all: kernels.map(({ kernel }) => kernel), results };
}
