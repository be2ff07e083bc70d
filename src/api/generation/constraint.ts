import type { Grammar } from '../../text/grammar/grammar.js';
import type { ConstraintDescription } from '../../text/matching/constraints.js';
import type { ReplyShape } from '../../text/parsers/shape.js';
import { THINK_CLOSE, THINK_OPEN, type ThinkingState } from '../../text/thinking.js';
import type { GenerationFields } from '../generation-fields.js';
import type { TextContext } from '../text-context.js';

/** The lesser of the request's and the server's. For either, -1 is none. */
export function budgetOf(fields: GenerationFields, { settings }: TextContext): number | undefined {
  const given = [fields.thinking_token_budget ?? -1, settings.sampling?.thinking_token_budget ?? -1];
  const budgets = given.filter((tokens) => tokens >= 0);
  return budgets.length > 0 ? Math.min(...budgets) : undefined;
}

/** From the prompt's last turn alone, since an earlier one may mention the tags. */
function thinkingAfter(prompt: readonly number[], { tokenizer: { vocabulary } }: TextContext): ThinkingState {
  const start = prompt.findLastIndex((id) => !vocabulary.isShown(id, [THINK_OPEN, THINK_CLOSE])) + 1;
  const turn = vocabulary.decode(prompt.slice(start));
  return turn.lastIndexOf(THINK_OPEN) > turn.lastIndexOf(THINK_CLOSE) ? 'open' : 'possible';
}

export interface ConstraintInput {
  readonly grammar?: Grammar | undefined;
  readonly shape: ReplyShape;
  /** Any reasoning stays in the reply's text, so the shape knows nothing of it. */
  readonly hasRawReasoning?: boolean | undefined;
}

/** The constraint on this prompt's samples, if there is one. */
export async function constraintOf(
  { grammar, shape, hasRawReasoning }: ConstraintInput,
  prompt: readonly number[],
  context: TextContext,
): Promise<ConstraintDescription | undefined> {
  const hasBudget = shape.budget !== undefined;
  const thinking = hasBudget && hasRawReasoning && !grammar ? thinkingAfter(prompt, context) : shape.thinking;
  if (!hasBudget || thinking === 'closed') return grammar && { grammar, shape };
  return { grammar, shape: { ...shape, thinking }, closing: await context.tokenizer.encode(THINK_CLOSE) };
}
