// The doctor's judgements that need no rank.
import { describe, expect, test } from 'vitest';
import { asFloats, OutputResult, StepHeader, StepOutput, TokenValue } from '../../src/channel/layout.js';
import { ResultReader } from '../../src/channel/result-reader.js';
import { Noise } from '../../src/checks/noise.js';
import { chooseExperts } from '../../src/checks/ops/route.js';
import { tokenizeSentence } from '../../src/doctor/file.js';
import type { Finding } from '../../src/doctor/findings.js';
import { judgeOutput } from '../../src/doctor/output.js';
import { scanFile } from '../../src/doctor/scan.js';
import { findNonFiniteBlock, tameBlocks } from '../../src/gguf/block-exponents.js';
import { openModelFile } from '../../src/gguf/model-file.js';
import { SERVED_TYPES, tensorTypeNamed } from '../../src/gguf/tensor-types.js';
import { openModel } from '../../src/model/model.js';
import { readSpec } from '../support/conformance/model-spec.js';
import { specMetadata } from '../support/conformance/synth-model.js';
import { addon } from '../support/kernels.js';
import { encodeStep, resultWordsOf } from '../support/steps.js';
import { damage, smallModel } from './small-models.js';

describe.each(SERVED_TYPES)('$name', (type) => {
  const decodesFinite = (blocks: Uint8Array): boolean => addon.dequantize(type.id, blocks).every(Number.isFinite);

  test('a block is found exactly when it decodes to what is not finite', () => {
    const noise = new Noise(type.id);
    const blocks = Array.from({ length: 2000 }, () => noise.bytes(type.blockBytes));
    // MXFP4's largest exponents are valid, and still overflow with its largest codes.
    const clear = blocks.filter(([exponent = 0]) => type.name !== 'MXFP4' || exponent < 250 || exponent === 255);
    const found = clear.map((block) => findNonFiniteBlock(type, block) === 0);
    expect(found).toEqual(clear.map((block) => !decodesFinite(block)));
    // NVFP4's scales have no infinity, and their NaN counts as zero.
    expect(found.includes(true)).toBe(type.name !== 'NVFP4');
  });

  test('tamed noise decodes to modest values', () => {
    const blocks = new Noise(1).bytes(64 * type.blockBytes);
    tameBlocks(type, blocks);
    const largest = Math.max(...addon.dequantize(type.id, blocks).map(Math.abs));
    expect(largest).toBeGreaterThan(1e-3);
    expect(largest).toBeLessThan(10);
  });
});

describe('zeros in a file', () => {
  const scanWith = (tensor: string, at: number, count: number, path = smallModel()): Promise<Finding[]> => {
    damage(path, tensor, at, new Uint8Array(count));
    return scanFile(openModelFile(path), () => {});
  };
  const experts = 'blk.1.ffn_gate_up_exps.weight';

  test('a hole of one page is a fault', async () => {
    expect(await scanWith(experts, 50_001, 4096)).toMatchObject([{ severity: 'fault', tensor: experts, layer: 1 }]);
  });

  test('so is a small tensor that is all zero', async () => {
    expect(await scanWith('blk.0.ffn_norm.weight', 0, 1024)).toMatchObject([{ severity: 'fault' }]);
  });

  test('and a hole across two reads', async () => {
    const type = tensorTypeNamed('F32');
    const large = { name: 'large', shape: [3000, 1000], type, pieces: () => [Buffer.alloc(12e6, 1)] };
    const path = smallModel(undefined, { tensors: () => [large] });
    const [finding] = await scanWith('large', 2 ** 23 - 3000, 6000, path);
    expect(finding?.message).toMatch(/^6000 bytes from/);
  });

  test("whole dead rows are a warning, and padding tokens' are nothing", async () => {
    expect(await scanWith(experts, 144 * 10, 144 * 40)).toMatchObject([
      { severity: 'warning', message: '40 whole rows are all zero' },
    ]);
    expect(await scanWith('token_embd.weight', 144 * 950, 144 * 50)).toEqual([]);
  });
});

test('a tokenizer that loses a byte fails the round trip', async () => {
  const tokens = specMetadata(readSpec('glm5-sparse'))['tokenizer.ggml.tokens'] as string[];
  const path = smallModel(undefined, { metadata: { 'tokenizer.ggml.tokens': tokens.with('#'.charCodeAt(0), '##') } });
  await expect(tokenizeSentence(openModel(path))).rejects.toThrow(/the tokenizer turns/);
});

describe('a choice of experts', () => {
  const flat = { groups: 1, groupsUsed: 1, gate: 'sigmoid' } as const;
  const objectionTo = (chosen: number[], scores: number[], slack: number, rule: Parameters<typeof chooseExperts>[3]) =>
    chooseExperts(scores, 2, slack, rule).objection?.(Int32Array.from(chosen));

  test('may fall either way in a near-tie, and not otherwise', () => {
    const scores = [0.9, 0.5, 0.50001, 0.1];
    expect(
      [
        [0, 1],
        [0, 2],
      ].map((chosen) => objectionTo(chosen, scores, 1e-5, flat)),
    ).toEqual([undefined, undefined]);
    expect(objectionTo([0, 1], scores, 1e-6, flat)).toContain('expert 2');
    expect(objectionTo([0, 0], scores, 1, flat)).toContain('distinct');
  });

  test('may come from either of two groups in a near-tie, but not from both or from a worse one', () => {
    const grouped = { ...flat, groups: 3 };
    const judge = (...chosen: number[]): string | undefined =>
      objectionTo(chosen, [0.9, 0.1, 0.5, 0.50001, 0.6, 0.1], 1e-5, grouped);
    expect([judge(0, 1), judge(2, 3)]).toEqual([undefined, undefined]);
    expect([judge(0, 3), judge(4, 5)]).toEqual(
      Array(2).fill(expect.stringContaining('they are not all from the best 1 groups')),
    );
  });
});

test.each([
  [-2, -0.5, undefined],
  [-11, -1, 'little better than guessing'],
  [-11.5, -11.4, 'flat'],
])('a log-probability of %d with a best of %d', (logprob, best, warning) => {
  const step = encodeStep({
    rows: [{ token: 0, position: 0, sequence: 0 }],
    outputs: [{ row: 0, target: 1, topCount: 1 }],
  });
  const results = new Int32Array(resultWordsOf(step));
  asFloats(results)[OutputResult.logprob] = logprob;
  asFloats(results)[(step[(step[StepHeader.outputsAt] as number) + StepOutput.reportAt] as number) + TokenValue.value] =
    best;
  const { findings } = judgeOutput([new ResultReader(step, results)], 100_000);
  expect(findings).toMatchObject(warning ? [{ severity: 'warning', message: expect.stringContaining(warning) }] : []);
});
