import {
  Ban,
  CHECKSUM_WORDS,
  maskWords,
  OutputResult,
  runWords,
  StepHeader,
  StepOutput,
  StepPage,
  StepRow,
  TokenValue,
} from '../../channel/layout.js';
import type { StepLimits } from '../../model/limits.js';

export type StepShape = Pick<StepLimits, 'rows' | 'sequences' | 'pageSize' | 'length' | 'recurrent'> & {
  readonly dcp?: number;
};

/** A step has room for this many prompt logprobs, even when few sequences may run. */
const MIN_OUTPUTS = 128;

/** Every output of a step can have a mask, this many logit biases, and this many tokens reported. */
const TYPICAL_BIASES = 32;
const TYPICAL_LOGPROBS = 32;

/** In one request's banned sequences and, under `minTokens`, its stop tokens. Each takes a `Ban` at most. */
export const MAX_BANNED_TOKENS = 32_768;

/** How many whole page tables a step can carry, as it does for prompts that the prefix cache holds. */
const WHOLE_TABLES = 4;

/** A step's prompts can gather the longest context and their own rows, in this many sequences with a page part full. */
const GATHERING_SEQUENCES = 32;

/** Sizes a step for a full batch of typical requests and, beside them, for the largest request that there can be. */
export function stepLimits(shape: StepShape, vocabularySize: number, speculates: boolean = false): StepLimits {
  const { rows, sequences, pageSize, length, dcp = 1 } = shape;
  const gatheredPages = dcp > 1 ? Math.ceil((length + rows) / pageSize) + Math.min(sequences, GATHERING_SEQUENCES) : 0;
  const outputs = Math.min(rows, Math.max((speculates ? 2 : 1) * sequences, MIN_OUTPUTS));
  const pages = rows + WHOLE_TABLES * Math.ceil(length / pageSize);
  const typicalOutput = StepOutput.size + maskWords(vocabularySize) + TYPICAL_BIASES * TokenValue.size;
  const longestLists = vocabularySize * (TokenValue.size + 1) + MAX_BANNED_TOKENS * Ban.size;
  const longestLogprobs = 2 * vocabularySize * TokenValue.size;
  return {
    ...shape,
    outputs,
    dcp,
    gatheredPages,
    stepWords:
      StepHeader.size +
      gatheredPages +
      runWords(shape) +
      rows * StepRow.size +
      pages * StepPage.size +
      outputs * typicalOutput +
      longestLists,
    resultWords: outputs * (OutputResult.size + CHECKSUM_WORDS + TYPICAL_LOGPROBS * TokenValue.size) + longestLogprobs,
  };
}
