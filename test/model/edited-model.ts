import { join } from 'node:path';
import { type Model, openModel } from '../../src/model/model.js';
import { readSpec } from '../support/conformance/model-spec.js';
import { specMetadata, specTensors } from '../support/conformance/synth-model.js';
import { type TensorToWrite, type Value, writeGguf } from '../support/gguf-writer.js';
import { temporaryFolder } from '../support/temporary.js';

export interface Edits {
  /** Undefined removes a key. */
  readonly metadata?: Record<string, Value | undefined>;
  readonly tensors?: (tensors: TensorToWrite[]) => TensorToWrite[];
  /** In place of holes. */
  readonly withWeights?: boolean;
  readonly path?: string;
}

/** Writes a seeded model's header, with holes for weights, and gives its path. */
export function writeEdited(name: string, edits: Edits = {}): string {
  const { metadata = {}, tensors = (all) => all, withWeights, path = join(temporaryFolder(), 'model.gguf') } = edits;
  const spec = readSpec(name);
  const entries = Object.entries({ ...specMetadata(spec), ...metadata }).filter(([, value]) => value !== undefined);
  writeGguf(path, Object.fromEntries(entries) as Record<string, Value>, tensors(specTensors(spec, !withWeights)));
  return path;
}

export function openEdited(name: string, edits?: Edits): Model {
  return openModel(writeEdited(name, edits));
}
