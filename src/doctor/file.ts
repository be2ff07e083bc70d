// Stage 2: the file's contents and its tokenizer. Opening the model has already checked its parts and its tensor table.

import { sum } from '../checks/formulas.js';
import { UserError } from '../errors.js';
import type { Model } from '../model/model.js';
import { Tokenizer } from '../text/tokenizer.js';
import { readVocabulary, Vocabulary } from '../text/vocabulary.js';
import { inUnits } from '../units.js';
import { isFault, type Outcome } from './findings.js';
import { SENTENCE } from './output.js';
import { scanFile } from './scan.js';

const ASCII = String.fromCharCode(...Array.from({ length: 95 }, (_, index) => 32 + index));
const ROUND_TRIPS: readonly string[] = [SENTENCE, ASCII, "  it's 12345.67\t\r\n\n naïve Привет 你好，世界 🙂 "];

/** Enough for the prefill kernels and for a loss that means something. */
const MAX_TOKENS = 40;

/** GLM's template opens every prompt with these, in place of a BOS. */
const GLM_OPENING: readonly string[] = ['[gMASK]', '<sop>'];

const MAX_WARNINGS = 5;

/** Checks the tokenizer, and gives the tokens of the sentence that the later stages run. */
export async function tokenizeSentence({ file, config }: Model): Promise<number[]> {
  const vocabulary = new Vocabulary(readVocabulary(file.metadata));
  const { tokens, addBos, bos } = vocabulary.data;
  if (tokens.length > config.vocabularySize)
    throw new UserError(`the tokenizer has ${tokens.length} tokens, but the model only ${config.vocabularySize}`);
  const tokenizer = new Tokenizer(vocabulary);
  for (const text of ROUND_TRIPS) {
    const back = vocabulary.decode(await tokenizer.encode(text));
    if (back !== text) throw new UserError(`the tokenizer turns ${JSON.stringify(text)} into ${JSON.stringify(back)}`);
  }
  const opening = addBos ? [bos as number] : GLM_OPENING.flatMap((token) => tokenizer.idOf(token) ?? []);
  return [...opening, ...(await tokenizer.encode(SENTENCE))].slice(0, MAX_TOKENS);
}

export async function checkFile({ file, config }: Model, progress: (message: string) => void): Promise<Outcome> {
  const total = inUnits(sum([...file.tensors.values()].map(({ bytes }) => bytes)));
  const findings = await scanFile(file, (bytes) => progress(`reading the file: ${inUnits(bytes)} of ${total}`));
  const warnings = findings.filter((finding) => !isFault(finding));
  const parts = file.paths.length === 1 ? '1 part' : `${file.paths.length} parts`;
  return {
    facts: [
      `${config.architecture}: ${file.tensors.size} tensors, ${total} in ${parts}; the tokenizer gives its text back`,
      ...config.notices,
      ...(warnings.length > MAX_WARNINGS ? [`${warnings.length} tensors have dead rows; the first are listed`] : []),
    ],
    findings: [...warnings.slice(0, MAX_WARNINGS), ...findings.filter(isFault)],
  };
}
