import { badRequest, quoted } from '../errors.js';

export interface ContentPart {
  readonly type: string;
  readonly text?: string | undefined;
  readonly refusal?: string | undefined;
}

const TEXT_TYPES = new Set(['text', 'input_text', 'output_text', 'reasoning_text', 'summary_text', 'refusal']);

/** An image, or any other kind of part than text, is refused by name. */
export function textOfPart(part: string | ContentPart, param: string): string {
  if (typeof part === 'string') return part;
  if (!TEXT_TYPES.has(part.type)) {
    throw badRequest(`${param} is of type ${quoted(part.type)}, and this model reads only text`, param);
  }
  const text = part.text ?? part.refusal;
  if (text === undefined) throw badRequest(`${param}.text is required`, `${param}.text`);
  return text;
}

export const leftOut = (type: string): string => `[The ${type} here was left out, since this model reads only text]`;

/** The user cannot take back what a tool gave, so a refusal would end the conversation for good. */
export function textOfResultPart(part: string | ContentPart, param: string): string {
  if (typeof part === 'string' || TEXT_TYPES.has(part.type)) return textOfPart(part, param);
  return leftOut(part.type.replace(/^input_|_url$/g, ''));
}

/** Stands for the result of a search for tools. Their definitions join the others. */
export const loadedNote = (tools: readonly string[]): string =>
  tools.length > 0 ? `[Now available: ${tools.join(', ')}]` : '[No tools were found]';

/** The texts of a message's content, in any protocol. */
export function textsOf(
  content: string | readonly (string | ContentPart)[] | undefined,
  param: string,
  read: typeof textOfPart = textOfPart,
): string[] {
  return [content ?? []].flat().map((part, index) => read(part, `${param}[${index}]`));
}
