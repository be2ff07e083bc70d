// GLM-4.5 to GLM-4.7: GQA and MoE.
import { type Architecture, readGqa, readMoeFfns } from './hparams.js';

export const glm4moe: Architecture = (source) => {
  const [attention, ropeFrequencies] = readGqa(source, 'neox');
  const layers = readMoeFfns(source).map((ffn) => ({ attention, ffn, ffnNorm: 'post_attention_norm' }));
  return { layers, ropeFrequencies };
};
