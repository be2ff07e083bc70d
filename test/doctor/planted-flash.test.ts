// Each way to be silently wrong about GLM-5.3-Flash is planted, and the doctor names it.
import { expect, test } from 'vitest';
import type { Diagnosis } from '../../src/doctor/findings.js';
import { modelPath } from '../support/conformance/synth-model.js';
import { FULL, NO_COUNTERS } from '../support/kernels.js';
import { diagnose, planted, smallModel } from './small-models.js';

type Place = Partial<NonNullable<Diagnosis['fault']>>;

const saying = (words: string): string => expect.stringContaining(words);
const inKda = (step: string, what: string = 'output of KDA'): Place => ({
  operation: 'blk.0.attend',
  step,
  message: saying(what),
});
const inWeights = { stage: 'weights', tensor: 'blk.0.ssm_a' } as const;

const QUICK: [string, Place][] = [
  ['the taps reversed', inKda('prefill')],
  ["the state of the slot's last owner", inKda('prefill')],
  ['the state advanced by a rejected draft', inKda('rejected draft', 'recurrent state')],
  // Until the first update the streams are equal, and both C and its transpose leave them so.
  ['C transposed', { operation: 'blk.1.attn_norm', message: saying('streams') }],
  ['no clamp in the shared expert', { operation: 'blk.1.feed_forward' }],
  ['a pool kept from a rejected draft', { operation: 'blk.1.store_keys', message: saying('pooled key') }],
];

const MORE: [string, Place][] = [
  ['ssm_a exponentiated again', inWeights],
  ['the sign of ssm_a lost', inWeights],
  ['the bound as a clamp on a softplus gate', inKda('prefill')],
  ['one decay for a head', inKda('prefill')],
  ['decay along the values', inKda('decode')],
  ['SiLU as the output gate', inKda('prefill')],
  ['the history kept after the SiLU', inKda('prefill', 'recurrent state')],
  ['the state dropped between chunks', inKda('rejected draft')],
  ['the state advanced by padding', { stage: 'operations', message: saying('kernel of map_runs') }],
  ['the streams added on every rank before the all-reduce', { operation: 'blk.0.ffn_norm_input' }],
  ['no clamp in a dense layer', { operation: 'blk.0.feed_forward' }],
  ['no clamp in the routed experts', { operation: 'blk.1.feed_forward' }],
  ['top_k counted in pools', { operation: 'blk.1.attend', step: 'prefill' }],
  ["pools counted from the chunk's start", { operation: 'blk.1.store_keys', message: saying('pooled key') }],
  ['a pool visible before it ends', { operation: 'blk.1.select_keys' }],
  ['a pool of 16', { message: saying('indexer_compressor_ape') }],
];

const CPU = ['--device', 'cpu', '--tp', '2'];

test.each(FULL ? [...QUICK, ...MORE] : QUICK)('%s is named', async (fault, place) => {
  expect((await diagnose(smallModel('glm5-next-tp8'), CPU, planted(fault))).fault).toMatchObject(place);
});

test.runIf(FULL)('mHC in the MTP block is named', async () => {
  const { fault } = await diagnose(modelPath('glm5-next-small'), CPU, planted('mHC in the MTP block'));
  expect(fault).toMatchObject({ message: saying('blk.8.hc_attn_fn') });
});

test.runIf(FULL && !NO_COUNTERS)('the gate bounded below is named', async () => {
  const { fault } = await diagnose(
    smallModel('glm5-next-tp8'),
    ['--device', 'cuda'],
    planted('the gate bounded below'),
  );
  expect(fault).toMatchObject({ operation: 'blk.0.feed_forward' });
});
