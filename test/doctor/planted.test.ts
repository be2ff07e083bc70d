import { describe, expect, test } from 'vitest';
import type { Diagnosis } from '../../src/doctor/findings.js';
import { tensorTypeNamed } from '../../src/gguf/tensor-types.js';
import { FULL, NO_CUDA } from '../support/kernels.js';
import { runCli } from '../support/server.js';
import { damage, diagnose, HALF_NAN, planted, SMALL_STEPS, type SmallModelEdits, smallModel } from './small-models.js';

type Place = Partial<NonNullable<Diagnosis['fault']>>;
type Case = readonly [fault: string, place: Place, base?: string];

const CPU = ['--device', 'cpu', '--tp', '2'];
const CUDA = ['--device', 'cuda', '--tp', '2'];
const NO_EMULATOR = NO_CUDA || process.env.OCTAVO_TEST_GPU === 'real';

const saying = (words: string): string => expect.stringContaining(words);
const inWeights = (tensor: string, ranks: number[]): Place => ({ stage: 'weights', tensor: `${tensor}.weight`, ranks });
const inOperation = (operation: string, ranks: number[], more?: Place): Place => ({
  stage: 'operations',
  operation,
  ranks,
  ...more,
});

const QUICK: readonly Case[] = [
  ['gate and up in the wrong order', inOperation('blk.1.feed_forward', [0, 1], { layer: 1, step: 'prefill' })],
  ["rank 0's heads on every rank", inOperation('blk.1.attn_output', [1], { tensor: 'blk.1.attn_output.weight' })],
  ['heads in blocks', inOperation('blk.0.project_queries', [0, 1], { tensor: 'blk.0.attn_q_b.weight' })],
  ['attn_k_b transposed once too often', inWeights('blk.0.attn_kv_b', [0, 1]), 'deepseek2-lite'],
  ['a tensor skipped', inWeights('blk.1.ffn_up_shexp', [1])],
  ['blocks read as floats', inWeights('blk.1.ffn_gate_inp', [0, 1])],
  ['the indexer turned off', inOperation('blk.0.attend', [], { step: 'sparse prefill', message: saying('indexer') })],
  [
    "the other RoPE style for the indexer's keys",
    inOperation('blk.0.store_keys', [0, 1], { message: saying('indexer') }),
  ],
  ['the residual in float16', inOperation('blk.0.attn_norm', [0, 1], { message: saying('Infinity') }), 'glm5-overflow'],
  ['a link that is always stale', { stage: 'host', message: saying('stale or wrong data from rank 1') }],
];

const MORE: readonly Case[] = [
  ["rank 0's experts on every rank", inOperation('blk.1.feed_forward', [1])],
  ['one type decoded wrongly', inWeights('blk.1.ffn_down_shexp', [1])],
  ['the selection ignored', inOperation('blk.0.attend', [0, 1], { step: 'sparse prefill' })],
  ["the other RoPE style for the indexer's queries", inOperation('blk.0.select_keys', [0, 1])],
  ['the routing bias left out', inOperation('blk.1.route', [0, 1])],
  ['a link that is stale once', inOperation('blk.1.ffn_norm', [0, 1], { message: saying('partial sums') })],
];

const IN_PTX: readonly Case[] = [
  ['a wrong softmax in the attention kernel', inOperation('blk.0.attend', [1], { advice: saying('Other ranks') })],
  ['a wrong Q5_K mask in the decoding kernel', inWeights('blk.1.ffn_down_exps', [1])],
  ['a wrong Q5_K mask in the prefill kernel', inOperation('blk.1.feed_forward', [1], { step: 'prefill' })],
];

function testCases(cases: readonly Case[], flags: readonly string[]): void {
  for (const [fault, place, base] of cases) {
    test(`${fault} is named`, async () => {
      expect((await diagnose(smallModel(base), flags, planted(fault))).fault).toMatchObject(place);
    });
  }
}

// The default of int8 has the widest tolerance, so it is the hardest case.
describe('on the CPU', () => testCases(FULL ? [...QUICK, ...MORE] : QUICK, CPU));

describe.skipIf(NO_EMULATOR)('on the virtual GPU', () => {
  testCases(FULL ? IN_PTX : IN_PTX.slice(0, 1), CUDA);

  const stale = { OCTAVO_EMULATOR_FAULTS: 'peer-stale:1-0' };
  test('a stale peer link is a fault if peer memory is demanded', async () => {
    const { fault } = await diagnose(smallModel(), [...CUDA, '--all-reduce', 'peer'], stale);
    expect(fault).toMatchObject({ stage: 'host', message: expect.stringMatching(/GPU 1.*GPU 0|GPU 0.*GPU 1/) });
  });

  test.runIf(FULL)('and otherwise a warning, with host memory passing in its place', async () => {
    const { healthy, stages } = await diagnose(smallModel(), CUDA, stale);
    expect(healthy).toBe(true);
    expect(stages[0]).toMatchObject({
      status: 'warning',
      findings: [{ message: saying('Peer memory cannot be used') }],
    });
  });
});

test.runIf(FULL)('a selection that is ignored is named at a top-k of 2,048', async () => {
  const model = smallModel('glm5-long', { metadata: { 'glm-dsa.context_length': 8192 } });
  const { fault } = await diagnose(model, CPU, planted('the selection ignored'));
  expect(fault).toMatchObject(inOperation('blk.0.attend', [0, 1], { step: 'sparse prefill' }));
});

test.runIf(FULL)('a rank that hangs is named with its operation', async () => {
  const { fault } = await diagnose(smallModel(), [...CPU, '--step-timeout', '15'], planted('a hang'));
  expect(fault).toMatchObject({ stage: 'operations', operation: 'blk.1.attend', rank: 1 });
});

describe('in the file', () => {
  const extra = { name: 'blk.1.attn_sinks.weight', shape: [4], type: tensorTypeNamed('F32') };
  const refused: readonly (readonly [string, SmallModelEdits['tensors']])[] = [
    ['blk.1.attn_sinks', (all) => [...all, extra]],
    [
      'blk.0.attn_k_b',
      (all) => all.map((each) => (each.name.includes('attn_k_b') ? { ...each, shape: [4, 192, 512] } : each)),
    ],
    ['blk.0.indexer.attn_q_b', (all) => all.filter(({ name }) => !name.includes('indexer'))],
  ];
  test.each(refused)('%s being unclaimed, transposed or missing is refused', async (name, tensors) => {
    expect((await diagnose(smallModel(undefined, { tensors }), CPU)).fault).toMatchObject({
      stage: 'file',
      message: saying(name),
    });
  });

  test('a scale that is not finite is named, in words too, and the later stages are skipped', async () => {
    const path = smallModel();
    damage(path, 'blk.1.attn_q_a.weight', 7 * 144, HALF_NAN);
    const { code, stdout } = await runCli(['doctor', path, '--device', 'cpu']);
    expect(code).toBe(2);
    expect(stdout).toMatch(
      /FAULT at layer 1, tensor blk.1.attn_q_a.weight\n.*Q4_K scale at row 7, column 0 is not finite/,
    );
    expect(stdout).toContain('3. weights: skipped');
  });
});

describe('the check at start', () => {
  const refusal = async (flags: readonly string[], fault: string): Promise<string> => {
    const { code, stdout, stderr } = await runCli(
      ['serve', smallModel(), '--port', '0', ...SMALL_STEPS, ...flags],
      planted(fault),
    );
    expect(code).toBe(1);
    expect(stdout + stderr).not.toContain('ready at');
    return stderr;
  };

  test('stops a CPU whose kernel is wrong for one type', async () => {
    expect(await refusal(CPU, 'one type decoded wrongly')).toMatch(/rank 1 .* fails its self-check: .*Q6_K/);
  });

  test('stops ranks whose link is stale', async () => {
    expect(await refusal(CPU, 'a link that is always stale')).toContain('stale or wrong data from rank 1');
  });

  const inKernels = [
    ['a wrong Q5_K mask in the prefill kernel', 'prefill kernel of fused_moe'],
    ['a wrong Q5_K mask in the decoding kernel', 'decoding kernel of matmul'],
    ['a wrong softmax in the attention kernel', 'decoding kernel of mla_attention'],
    ['a split-KV merge with the wrong weights', 'long-context decoding kernel of mla_attention'],
  ];
  test.skipIf(NO_EMULATOR).each(FULL ? inKernels : inKernels.slice(0, 1))(
    'stops a GPU with %s',
    async (fault, kernel) => {
      expect(await refusal(CUDA, fault)).toContain(`rank 1 on GPU 1 fails its self-check: the ${kernel}`);
    },
  );
});
