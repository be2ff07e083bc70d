// Small models for the doctor, and the ways to run it on them.
import { closeSync, mkdtempSync, openSync, rmSync, writeSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect } from 'vitest';
import type { Diagnosis } from '../../src/doctor/findings.js';
import type { TensorInfo } from '../../src/gguf/header.js';
import { openModelFile } from '../../src/gguf/model-file.js';
import { randomPieces } from '../../src/gguf/random-blocks.js';
import { tensorTypeNamed } from '../../src/gguf/tensor-types.js';
import { tensorOf } from '../../src/model/tensor-table.js';
import { type ModelSpec, readSpec } from '../support/conformance/model-spec.js';
import { specMetadata, specTensors } from '../support/conformance/synth-model.js';
import { type TensorToWrite, type Value, writeGguf } from '../support/gguf-writer.js';
import { runCli } from '../support/server.js';

const folder = mkdtempSync(join(tmpdir(), 'octavo-test-'));
afterAll(() => rmSync(folder, { recursive: true, force: true }));
let written = 0;

const SMALL: ModelSpec['metadata'] = {
  block_count: 2,
  nextn_predict_layers: 0,
  context_length: 256,
  embedding_length: 256,
  feed_forward_length: 512,
  'attention.head_count': 4,
  expert_count: 8,
  expert_used_count: 2,
};

export interface SmallModelEdits {
  readonly metadata?: Readonly<Record<string, Value>>;
  readonly tensors?: (tensors: TensorToWrite[]) => TensorToWrite[];
}

/** Writes two narrow layers of a conformance model, with gate and up in one tensor and a quantized router. */
export function smallModel(
  base: string = 'glm5-sparse',
  { metadata, tensors = (all) => all }: SmallModelEdits = {},
): string {
  const whole = readSpec(base);
  const spec = { ...whole, metadata: { ...whole.metadata, ...SMALL }, layout: { ...whole.layout, fusedGateUp: true } };
  const type = tensorTypeNamed('Q8_0');
  const quantized = specTensors(spec).map((tensor) => {
    const router = { type, values: tensor.shape.reduce((a, b) => a * b), seed: tensor.name, spread: 1 / 16 };
    return tensor.name.includes('ffn_gate_inp') ? { ...tensor, type, pieces: () => randomPieces(router) } : tensor;
  });
  const path = join(folder, `${base}-${written++}.gguf`);
  writeGguf(path, { ...specMetadata(spec), ...metadata }, tensors(quantized));
  return path;
}

/** Overwrites some of a tensor's bytes in place. */
export function damage(path: string, name: string, at: number, bytes: Uint8Array): TensorInfo {
  const tensor = tensorOf(openModelFile(path), name);
  const fd = openSync(path, 'r+');
  writeSync(fd, bytes, 0, bytes.length, tensor.offset + at);
  closeSync(fd);
  return tensor;
}

export const HALF_NAN: Uint8Array = Uint8Array.of(0x00, 0x7e);

/** The environment in which workers have a fault of plant/faults.mjs. */
export function planted(fault: string): NodeJS.ProcessEnv {
  return { OCTAVO_TEST_PLANT: fault, NODE_OPTIONS: `--import=${new URL('plant/preload.mjs', import.meta.url).href}` };
}

export const SMALL_STEPS: readonly string[] = ['--max-num-seqs', '2', '--max-num-batched-tokens', '64'];

/** Runs the command, and holds its exit status against its report. */
export async function diagnose(path: string, flags: readonly string[], env?: NodeJS.ProcessEnv): Promise<Diagnosis> {
  const { code, stdout, stderr } = await runCli(['doctor', path, '--json', ...SMALL_STEPS, ...flags], env);
  expect(stdout, stderr).toMatch(/^\{/);
  const diagnosis = JSON.parse(stdout) as Diagnosis;
  expect(code).toBe(diagnosis.healthy ? 0 : 2);
  return diagnosis;
}
