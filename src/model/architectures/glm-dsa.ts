// GLM-5 and its successors: MLA with an indexer, which later models share among layers, and MoE.
import { type Architecture, readIndexers, readMla, readMoeFfns } from './hparams.js';

const GLM_5_2_CONTEXT = 1_048_576;

export const glmDsa: Architecture = (source) => {
  const [attention, ropeFrequencies] = readMla(source);
  // Early GLM-5.2 files do not say which layers select, and only their context tells them from GLM-5.
  const shares = source.keys.integer('context_length') >= GLM_5_2_CONTEXT;
  const indexerOf = readIndexers(source, 'interleaved', (layer) => !shares || layer < 2 || layer % 4 === 2);
  const layers = readMoeFfns(source).map((ffn, layer) => ({ attention, indexer: indexerOf(layer), ffn }));
  return { layers, ropeFrequencies };
};
