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

/** The texts of a message's content, in any protocol. An image or any other kind of part is refused by name. */
export function textsOf(content: string | readonly (string | ContentPart)[] | undefined, param: string): string[] {
  return [content ?? []].flat().map((part, index) => {
    if (typeof part === 'string') return part;
    const at = `${param}[${index}]`;
    if (!TEXT_TYPES.includes(part.type)) {
      throw badRequest(`${at} is of type ${quoted(part.type)}, and this model reads only text`, at);
    }
    const text = part.text ?? part.refusal;
    if (text === undefined) throw badRequest(`${at}.text is required`, `${at}.text`);
    return text;
  });
}
