// Qwen3: GQA with QK norm, and a dense MLP.
import { type Architecture, readDenseFfns, readGqa } from './hparams.js';

export const qwen3: Architecture = (source) => {
  const ffns = readDenseFfns(source);
  const [attention, ropeFrequencies] = readGqa(source, 'neox', true);
  return { layers: ffns.map((ffn) => ({ attention, ffn })), ropeFrequencies };
};
