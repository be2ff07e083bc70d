// DeepSeek V2 to V3.1 and R1, Kimi K2 and GLM-4.7-Flash: MLA and MoE.
import { completeKeys, droppedIndexerTopK } from './deepseek-omissions.js';
import { type Architecture, readMla, readMoeFfns } from './hparams.js';

export const deepseek2: Architecture = (stated) => {
  const source = completeKeys(stated);
  const [attention, ropeFrequencies] = readMla(source);
  const layers = readMoeFfns(source).map((ffn) => ({ attention, ffn }));
  const topK = droppedIndexerTopK(source);
  if (topK === undefined || topK >= source.keys.integer('context_length')) return { layers, ropeFrequencies };
  source.notices.push(
    `the file lacks the indexer of its sparse attention, and dense attention is the same model only up to ${topK} ` +
      'tokens: that is the context, unless --max-model-len asks for more',
  );
  return { layers, ropeFrequencies, defaultLength: topK };
};
