import { newUtf8Decoder, type Vocabulary } from './vocabulary.js';

/** An unfinished character has at most three bytes, and so at most three tokens. */
const UNFINISHED_TOKENS = 3;

/** Turns tokens into text as they come, and never gives half a character. */
export class Detokenizer {
  private readonly decoder = newUtf8Decoder();
  /** While this is false, most tokens can skip the decoder. */
  private mayBeUnfinished = false;

  /** The output may finish a character that `prompt` began. */
  constructor(
    private readonly vocabulary: Vocabulary,
    prompt: readonly number[] = [],
  ) {
    for (const id of prompt.slice(-UNFINISHED_TOKENS)) this.push(id);
  }

  push(id: number): string {
    const whole = this.vocabulary.wholeTextOf(id);
    if (whole && !this.mayBeUnfinished) return whole;
    this.mayBeUnfinished = !whole;
    return this.decoder.decode(this.vocabulary.bytesOf(id), { stream: true });
  }

  /** U+FFFD if a character is left unfinished. */
  end(): string {
    return this.decoder.decode();
  }
}
