// DeepSeek V3.2: MLA with an indexer, and MoE.
import { completeKeys } from './deepseek-omissions.js';
import { type Architecture, readIndexers, readMla, readMoeFfns } from './hparams.js';

export const deepseek32: Architecture = (stated) => {
  const source = completeKeys(stated);
  const [attention, ropeFrequencies] = readMla(source);
  const indexerOf = readIndexers(source, 'neox');
  const layers = readMoeFfns(source).map((ffn, layer) => ({ attention, indexer: indexerOf(layer), ffn }));
  return { layers, ropeFrequencies };
};
