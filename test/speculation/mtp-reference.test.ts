// GLM-5.3-Flash's MTP block against recipes/reference_mtp.py.
import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import type { DeviceOptions } from '../../src/addon/types.js';
import { resultWordsOf } from '../../src/channel/layout.js';
import { defaultOutput, encodeLogitBias, StepWriter } from '../../src/channel/step-writer.js';
import { indices, logSoftmax, sum } from '../../src/checks/formulas.js';
import { stepLimits } from '../../src/engine/planning/step-limits.js';
import { loadShard, openRankDevice } from '../../src/worker/shard.js';
import { limitFor, readReference } from '../support/conformance/check-logprobs.js';
import { modelPath } from '../support/conformance/synth-model.js';
import { addon, FULL, NO_CUDA, readFloats, using } from '../support/kernels.js';

const MODEL = 'glm5-next-small';
const DRAFTS = JSON.parse(readFileSync(new URL(`../conformance/drafts/${MODEL}.json`, import.meta.url), 'utf8')) as {
  length: number;
  passes: { ids: number[]; logprobs: number[] }[];
}[];

const DEVICES: DeviceOptions[] = [
  { kind: 'cpu', threads: 1, operands: 'float32' },
  ...(FULL && !NO_CUDA ? [{ kind: 'cuda', ordinal: 0, graphs: false } as const] : []),
];

test.each(DEVICES)('the first and the second draft have its logprobs on $kind', (options) => {
  const reference = readReference(MODEL);
  const tokens = reference.sequences[0]?.tokens as number[];
  const shape = { rows: 8, sequences: 1, pageSize: 64, length: 256, recurrent: { snapshots: 0, drafts: 2 } };
  const limits = stepLimits(shape, 1000, true);
  const tpGroup = { fd: addon.createRegion(addon.processGroupBytes(1)), rank: 0, size: 1, timeoutMs: 600_000 };
  const settings = {
    modelPath: modelPath(MODEL),
    tpGroup,
    device: options,
    limits,
    cache: { pages: 4 },
    minPages: 1,
    logprobsMode: 'raw_logprobs',
    draftBlock: true,
  } as const;
  const opened = openRankDevice(settings);
  const errors = using(opened.device, (device) => {
    const { rank, tensors } = loadShard(settings, opened, () => {});
    return DRAFTS.map(({ length, passes }, index) => {
      const writer = new StepWriter(limits);
      for (const page of indices(4)) writer.addPage(0, page, 3 - page);
      for (let at = DRAFTS[index - 1]?.length ?? 0; at < length; at++)
        writer.addRow(tokens[at] as number, at, 0, tokens[at + 1]);
      // The drafts are sampled with the same bias.
      const logitBias = encodeLogitBias(new Map([[tokens[length] as number, 1e4]]));
      writer.addOutput(writer.rowCount - 1, { ...defaultOutput(), logitBias });
      // Only the last pass leaves its logits.
      const count = 1 + (index % 2);
      writer.addDraft(0, count, false);
      const step = new Int32Array(limits.stepWords);
      rank.submit(step.subarray(0, writer.finish(step)));
      rank.collect(new Int32Array(resultWordsOf(step)));
      const ours = logSoftmax([...readFloats(device, tensors.buffer('logits'), 1)]);
      const { ids, logprobs } = passes[count - 1] as (typeof passes)[number];
      return sum(ids.map((id, at) => Math.abs((ours[id] as number) - (logprobs[at] as number)))) / ids.length;
    });
  }).sort((a, b) => a - b);
  const { median, p90 } = limitFor(reference);
  expect(errors[Math.floor(errors.length / 2)]).toBeLessThan(median);
  expect(options.kind === 'cpu' ? errors.at(-1) : errors[Math.floor(0.9 * errors.length)]).toBeLessThan(p90);
});
