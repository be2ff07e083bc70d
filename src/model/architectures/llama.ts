// Llama: GQA and a dense MLP.
import { type Architecture, readDenseFfns, readGqa } from './hparams.js';

export const llama: Architecture = (source) => {
  const ffns = readDenseFfns(source);
  // Its checkpoints have NeoX RoPE, but the converter interleaves the rows of the query and key weights.
  const [attention, ropeFrequencies] = readGqa(source, 'interleaved');
  return { layers: ffns.map((ffn) => ({ attention, ffn })), ropeFrequencies };
};
