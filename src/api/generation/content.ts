import { badRequest, quoted } from '../errors.js';

export interface ContentPart {
  readonly type: string;
  readonly text?: string | undefined;
  readonly refusal?: string | undefined;
}

const TEXT_TYPES: readonly string[] = [
  'text',
  'input_text',
  'output_text',
  'reasoning_text',
  'summary_text',
  'refusal',
];

/** An image, or any other kind of part than text, is refused by name. */
export function textOfPart(part: string | ContentPart, param: string): string {
  if (typeof part === 'string') return part;
  if (!TEXT_TYPES.includes(part.type)) {
    throw badRequest(`${param} is of type ${quoted(part.type)}, and this model reads only text`, param);
  }
  const text = part.text ?? part.refusal;
  if (text === undefined) throw badRequest(`${param}.text is required`, `${param}.text`);
  return text;
}

/** The texts of a message's content, in any protocol. */
export function textsOf(content: string | readonly (string | ContentPart)[] | undefined, param: string): string[] {
  return [content ?? []].flat().map((part, index) => textOfPart(part, `${param}[${index}]`));
}
