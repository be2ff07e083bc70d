// For each kind of operation, the smallest ones that run the same kernels: the same types and head widths, but few rows,
// columns, keys and experts.
import type { Operation } from '../../addon/ops.js';
import type { DeviceBuffer } from '../../addon/types.js';
import { GRAIN } from '../../model/sizes.js';
import { type Bench, OUTPUTS, STEP_WORDS, TOP_K, typeOf } from './bench.js';
import { smallAttendGrouped, smallStoreGrouped } from './grouped-miniatures.js';
import {
  ANY_TYPE,
  ANY_UNITS,
  narrowest,
  SPLIT_WIDTH,
  smallFeedForward,
  smallProject,
  type UnitTypes,
  unitTypes,
} from './product-miniatures.js';

export interface Miniature {
  /** What sets it apart from others of its kind. Each is run once. A collective's must be the same on every rank. */
  readonly variant?: string;
  /** A GPU has other kernels for it past the rows that a decoding batch can have. */
  readonly hasLongForm?: boolean;
  /** It has other kernels or paths for rows that see many keys. */
  readonly readsKeys?: boolean;
  build(bench: Bench): Operation;
}

const WIDTH = 64;
const TOKENS_A_RANK = 32;
const EXPERTS = 16;
/** Enough for a GPU to share the router's columns among blocks. */
const ROUTER_WIDTH = 256;

const namesOf = (types: UnitTypes | undefined): string =>
  types ? [types.gate, types.up, types.down].map(({ name }) => name).join('/') : 'none';

/** Each rank's own, and for the twin their sum. */
function partialSums(bench: Bench): DeviceBuffer {
  const partials = Array.from({ length: bench.seat.ranks }, () => bench.noise.floats(bench.height * WIDTH));
  const total = partials.reduce((sum, partial) => sum.map((value, i) => value + (partial[i] as number)));
  return bench.holding('f32', WIDTH, bench.isTwin ? total : (partials[bench.seat.rank] as Float32Array));
}

/** Each rank's run of the vocabulary, and for the twin all of it. */
function sharedLogits(bench: Bench): { logits: DeviceBuffer; firstToken: number[] } {
  const { rank, ranks } = bench.seat;
  const all = bench.noise.floats(OUTPUTS * ranks * TOKENS_A_RANK, 2);
  const [width, holders] = bench.isTwin ? [ranks * TOKENS_A_RANK, 1] : [TOKENS_A_RANK, ranks];
  const held = all.filter((_, i) => bench.isTwin || Math.floor(i / TOKENS_A_RANK) % ranks === rank);
  return {
    logits: bench.holding('f32', width, held),
    firstToken: Array.from({ length: holders + 1 }, (_, holder) => holder * width),
  };
}

const one = (build: Miniature['build'], variant?: string): Miniature[] => [{ build, variant }];

const overKeys = (build: Miniature['build'], variant?: string): Miniature[] => [{ build, variant, readsKeys: true }];

export const MINIATURES: { readonly [Op in Operation as Op['kind']]: (op: Op) => Miniature[] } = {
  begin_step: (op) =>
    one((bench) => ({
      kind: op.kind,
      step: bench.step(),
      paging: { ...bench.paging(), rows: bench.output('i32', 4) },
      lastSampled: bench.zeros('i32', 2, 1),
      tokenCache: bench.output('i32', 1, bench.slots),
      frequencies: bench.random('f32', op.frequencies.width, 1),
      rotation: bench.output('f32', op.rotation.width),
    })),

  embed: ({ kind, table }) =>
    one(
      (bench) => ({
        kind,
        rows: bench.laidOutRows(),
        table: bench.matrix(typeOf(table), 1, 16, narrowest(typeOf(table))),
        firstToken: 2,
        output: bench.output('f32', narrowest(typeOf(table))),
      }),
      typeOf(table).name,
    ),

  reduce_norm: ({ kind, epsilon }) => [
    {
      hasLongForm: true,
      build: (bench) => ({
        kind,
        partial: partialSums(bench),
        residual: bench.compared(bench.random('f32', WIDTH)),
        accumulate: true,
        weight: bench.random('f32', WIDTH, 1),
        epsilon,
        output: bench.output('operand', WIDTH),
        exactOutput: bench.output('f32', WIDTH),
      }),
    },
  ],

  project: ({ parts }) => [
    ...parts.flatMap(({ weight }) => one((bench) => smallProject(bench, typeOf(weight)), typeOf(weight).name)),
    { variant: 'split columns', build: (bench) => smallProject(bench, ANY_TYPE, SPLIT_WIDTH) },
  ],

  project_heads: ({ kind, weight }) =>
    one(
      (bench) => ({
        kind,
        input: bench.random('operand', 2 * narrowest(typeOf(weight))),
        weight: bench.matrix(typeOf(weight), 2, GRAIN, narrowest(typeOf(weight))),
        output: bench.output('operand', 2 * GRAIN),
      }),
      typeOf(weight).name,
    ),

  store_keys: ({ kind, epsilon, rotation, input, weight, cache, query, index }) =>
    one(
      (bench) => ({
        kind,
        rows: bench.laidOutRows(),
        rotation: bench.rotation(rotation.width),
        epsilon,
        input: bench.random('f32', input.width),
        weight: bench.random('f32', weight.width, 1),
        cache: bench.output(cache.format, cache.width, bench.slots),
        query: query && {
          input: bench.random('f32', WIDTH),
          weight: bench.random('f32', WIDTH, 1),
          output: bench.output('operand', WIDTH),
        },
        index: index && {
          input: bench.random('f32', index.input.width),
          weight: bench.random('f32', index.input.width, 1),
          bias: bench.random('f32', index.input.width, 1),
          pairing: index.pairing,
          cache: bench.output(index.cache.format, index.cache.width, bench.slots),
        },
      }),
      index && "with the indexer's keys",
    ),

  select_keys: ({ kind, rotation, pairing, queries, headWeights, cache }) =>
    overKeys((bench) => ({
      kind,
      paging: bench.paging(),
      rotation: bench.rotation(rotation.width),
      pairing,
      queries: bench.whole('f32', queries.width),
      headWeights: bench.whole('f32', headWeights.width),
      cache: bench.keysLike(cache),
      selection: bench.compared(
        bench.zeros('i32', TOP_K),
        bench.rows.flatMap(({ position }, row) => (position >= TOP_K ? row : [])),
      ),
    })),

  attend: ({ kind, rotation, latentQueries, rotaryQueries, cache, selection }) =>
    overKeys(
      (bench) => ({
        kind,
        paging: bench.paging(),
        rotation: bench.rotation(rotation.width),
        latentQueries: bench.random('f32', latentQueries.width),
        rotaryQueries: bench.random('f32', rotaryQueries.width),
        cache: bench.keysLike(cache),
        selection:
          selection &&
          bench.holding(
            'i32',
            bench.scene.attended,
            Int32Array.from({ length: bench.height * bench.scene.attended }, (_, i) => (7 * i) % bench.slots),
          ),
        scale: 1 / 16,
        output: bench.output('operand', latentQueries.width),
      }),
      selection && 'over selected keys',
    ),

  store_grouped: (op) => one((bench) => smallStoreGrouped(bench, op)),

  attend_grouped: (op) => overKeys((bench) => smallAttendGrouped(bench, op)),

  route: ({ kind, bias, gate, groups, normalize, scale }) => [
    {
      hasLongForm: true,
      build: (bench) => ({
        kind,
        rows: bench.laidOutRows(),
        input: bench.random('f32', ROUTER_WIDTH),
        weight: bench.random('f32', ROUTER_WIDTH, EXPERTS, ROUTER_WIDTH ** -0.5),
        bias: bias && bench.random('f32', EXPERTS, 1, 0.1),
        gate,
        groups: groups > 1 ? 4 : 1,
        groupsUsed: groups > 1 ? 2 : 1,
        normalize,
        scale,
        experts: bench.output('i32', 3),
        weights: bench.output('f32', 3),
      }),
    },
  ],

  feed_forward: (op) => {
    const [dense, routed] = [unitTypes(op.dense), unitTypes(op.routed)];
    const sorted: Miniature = {
      variant: 'rows sorted by expert',
      hasLongForm: true,
      build: (bench) => smallFeedForward(bench, undefined, ANY_UNITS),
    };
    return [
      ...one((bench) => smallFeedForward(bench, dense, routed), `dense ${namesOf(dense)}, routed ${namesOf(routed)}`),
      ...one((bench) => smallFeedForward(bench, ANY_UNITS, undefined, SPLIT_WIDTH), 'split columns'),
      ...(routed ? [sorted] : []),
    ];
  },

  pick_outputs: ({ kind }) =>
    one((bench) => ({
      kind,
      step: bench.step(),
      input: bench.random('operand', WIDTH),
      output: bench.output('operand', WIDTH, OUTPUTS),
    })),

  accept_drafts: ({ kind }) => one((bench) => ({ kind, ...bench.draftState() })),

  next_draft: ({ kind }) =>
    one((bench) => ({
      kind,
      ...bench.draftState(),
      drawn: bench.holding('i32', 4, Int32Array.of(5, 0, 0, 0, 9, 0, 0, 0)),
    })),

  // The sequence holds only tokens 3 and 4, and has drawn a 4.
  look_up_drafts: ({ kind }) =>
    one((bench) => {
      const { step, paging, results, carried } = bench.draftState();
      const tokenCache = bench.holding(
        'i32',
        1,
        Int32Array.from({ length: bench.slots }, () => 3 + bench.noise.below(2)),
      );
      return { kind, step, paging, tokenCache, results, carried, leastMatch: 1, mostMatch: 4 };
    }),

  join_states: ({ kind, epsilon }) =>
    one((bench) => ({
      kind,
      rows: bench.laidOutRows(),
      sources: bench.holding('i32', 1, Int32Array.from(bench.rows.keys()).reverse()),
      embedding: bench.random('f32', WIDTH),
      embeddingWeight: bench.random('f32', WIDTH, 1),
      hidden: bench.random('f32', WIDTH, bench.height, 3),
      hiddenWeight: bench.random('f32', WIDTH, 1),
      epsilon,
      firstColumn: GRAIN,
      output: bench.output('operand', WIDTH),
    })),

  sample: ({ kind }) =>
    one((bench) => ({
      kind,
      step: bench.step(),
      paging: bench.paging(),
      tokenCache: bench.zeros('i32', 1, bench.slots),
      ...sharedLogits(bench),
      mode: 'raw_logprobs',
      lastSampled: bench.output('i32', 2, 1),
      results: bench.output('i32', STEP_WORDS, 1),
    })),
};
