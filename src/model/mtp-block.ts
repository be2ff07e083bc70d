// Finds a model's MTP block: in its own file, or in an `mtp-*.gguf` beside it.
import { UserError } from '../errors.js';
import { draftFilesBeside } from '../gguf/locate.js';
import { type ModelFile, openModelFile } from '../gguf/model-file.js';
import { architectureNamed } from './architectures/index.js';
import { type ModelConfig, readConfig } from './config.js';
import { buildModel, type Model } from './model.js';
import { checkTensors } from './tensor-table.js';

/** Some files keep the count in their metadata when the block has been stripped. */
const holdsBlock = (file: ModelFile, { layers, mtpLayers }: ModelConfig): boolean =>
  mtpLayers.length > 0 && file.tensors.has(`blk.${layers.length}.nextn.eh_proj.weight`);

const sideFilesOf = ({ file }: Model): string[] => file.paths.slice(0, 1).flatMap(draftFilesBeside);

/** Whether the model has a block that drafts without being asked to. */
export const draftsByDefault = (model: Model): boolean =>
  model.network.layers.every(({ attention }) => attention.draftsByDefault) &&
  (holdsBlock(model.file, model.config) || sideFilesOf(model).length > 0);

const drafting = ({ options }: Model, file: ModelFile, config: ModelConfig): Model =>
  checkTensors(buildModel(file, config, { ...options, mtp: true }));

/** Only the side file's blocks are taken. Its embedding and output head are copies of the trunk's. */
function withSideFile(model: Model, path: string): Model {
  const side = openModelFile(path);
  const [{ architecture, layers }, its] = [model.config, readConfig(side)];
  if (
    architectureNamed(its.architecture) !== architectureNamed(architecture) ||
    its.layers.length !== layers.length ||
    !holdsBlock(side, its)
  )
    throw new UserError(`it holds no MTP block for a ${architecture} model of ${layers.length} layers`);
  const blocks = [...side.tensors].filter(([name]) => Number(/^blk\.(\d+)\./.exec(name)?.[1]) >= layers.length);
  const { paths, metadata, tensors } = model.file;
  const file = { paths: [...paths, ...side.paths], metadata, tensors: new Map([...tensors, ...blocks]) };
  // The side file says which blocks there are. Their sizes are the trunk's, or they could not share its buffers.
  const counts = [...side.metadata.values]
    .filter(([key]) => /\.(block_count|nextn_predict_layers|indexer\.types)$/.test(key))
    .map(([key, value]) => [key.replace(its.architecture, architecture), value] as const);
  const { mtpLayers } = readConfig({ ...file, metadata: metadata.with(counts) });
  return drafting(model, file, { ...model.config, mtpLayers });
}

/** The model with its first MTP layer among those that are served. */
export function withMtp(model: Model): Model {
  if (holdsBlock(model.file, model.config)) return drafting(model, model.file, model.config);
  const refusals: string[] = [];
  // A folder may hold the side files of several models.
  for (const path of sideFilesOf(model)) {
    try {
      return withSideFile(model, path);
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      refusals.push(`${path} cannot be used: ${error.message}`);
    }
  }
  throw new UserError(refusals.join('; ') || 'the model has no MTP block');
}
