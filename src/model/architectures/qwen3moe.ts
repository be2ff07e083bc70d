// Qwen3 MoE: GQA with QK norm. The chosen experts' weights add up to 1, although no key says so.
import { type Architecture, readGqa, readMoeFfns } from './hparams.js';

export const qwen3moe: Architecture = (source) => {
  const [attention, ropeFrequencies] = readGqa(source, 'neox', true);
  return { layers: readMoeFfns(source, true).map((ffn) => ({ attention, ffn })), ropeFrequencies };
};
