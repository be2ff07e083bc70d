// Stage 5: whether the model predicts plain text. Only warnings, since a model with random or few weights does not.
import { SAMPLE } from '../channel/layout.js';
import type { ResultReader } from '../channel/result-reader.js';
import { largest, sum } from '../checks/formulas.js';
import type { Finding, Outcome } from './findings.js';

export const SENTENCE =
  'The capital of France is Paris, and the capital of Italy is Rome. The sun rises in the east and sets in the west.';

/** A trained model's loss on the sentence is about 2, and guessing among 150,000 tokens costs 12. */
const LOSS_OF_GUESSING_SHARE = 0.75;

/** A distribution is flat if its best token is less than this many times as likely as the average one. */
const FLAT_RATIO = 4;

const ADVICE =
  'The server computes what the file says. If this is a trained model, the file was converted wrongly or its ' +
  "tokenizer is not the model's own: try it in another program, or get it again.";

const mean = (values: readonly number[]): number => sum(values) / values.length;

export function judgeOutput(results: readonly ResultReader[], vocabularySize: number): Outcome {
  const outputs = results.flatMap((reader) =>
    Array.from({ length: reader.outputCount }, (_, output) => ({
      isPrompt: reader.target(output) !== SAMPLE,
      logprob: reader.logprob(output),
      best: largest(Array.from({ length: reader.topCount(output) }, (_, entry) => reader.entryValue(output, entry))),
    })),
  );
  const losses = outputs.filter(({ isPrompt }) => isPrompt).map(({ logprob }) => -logprob);
  if (losses.length === 0) return { facts: ['the context is too short to score a sentence'], findings: [] };
  const guessing = Math.log(vocabularySize);
  const warn = (message: string): Finding[] => [{ severity: 'warning', message, advice: ADVICE }];
  const facts = [`the loss on a plain sentence is ${mean(losses).toFixed(2)}; guessing gives ${guessing.toFixed(2)}`];
  if (mean(outputs.map(({ best }) => best)) < Math.log(FLAT_RATIO) - guessing)
    return { facts, findings: warn('the log-probabilities are flat: every token is about as likely as any other') };
  if (mean(losses) > LOSS_OF_GUESSING_SHARE * guessing)
    return { facts, findings: warn('the model predicts plain English little better than guessing, or worse') };
  return { facts, findings: [] };
}
