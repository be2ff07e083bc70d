import type { Logprob, TokenLogprobs } from '../../engine/types.js';
import type { Vocabulary } from '../../text/vocabulary.js';
import type { PromptInfo } from '../generation/job.js';
import { lazily, rawJson } from '../json-pieces.js';

/** JSON has no infinity, so this stands for minus infinity too. */
const FLOOR = -9999;
const floored = (logprob: number): number => Math.max(logprob, FLOOR);

/** Writes one reply's logprobs in OpenAI's and vLLM's shapes, as lazy arrays for `jsonPieces`. */
export class LogprobWriter {
  private readonly texts = new Map<number, string>();
  /** By choice, the code points of the tokens written so far. */
  private readonly offsets = new Map<number, number>();

  constructor(
    private readonly vocabulary: Vocabulary,
    private readonly returnTokensAsTokenIds: boolean,
  ) {}

  /** `echoed` comes first, with null for its first token. At most `count` alternatives are listed. */
  completion(choice: number, echoed: PromptInfo | undefined, output: Iterable<TokenLogprobs>, count: number): object {
    function* positions(): Generator<TokenLogprobs | number> {
      if (echoed) yield echoed.tokens[0] as number;
      yield* echoed?.logprobs ?? [];
      yield* output;
    }
    const textAt = (at: TokenLogprobs | number): string => this.textOf(typeof at === 'number' ? at : at.token);
    const column = (value: (logprobs: TokenLogprobs) => unknown): Iterable<unknown> =>
      lazily(positions(), (at) => rawJson(typeof at === 'number' ? null : value(at)));
    return {
      tokens: lazily(positions(), (at) => rawJson(textAt(at))),
      token_logprobs: column(({ logprob }) => floored(logprob)),
      top_logprobs: column((logprobs) =>
        this.byText([...logprobs.top.slice(0, count), logprobs, ...logprobs.logprobTokens]),
      ),
      text_offset: lazily(positions(), (at) => {
        const offset = this.offsets.get(choice) ?? 0;
        this.offsets.set(choice, offset + [...textAt(at)].length);
        return rawJson(offset);
      }),
    };
  }

  chat(output: Iterable<TokenLogprobs>): Iterable<unknown> {
    const entry = ({ token, logprob }: Logprob): object => ({
      token: this.textOf(token),
      logprob: floored(logprob),
      bytes: [...this.vocabulary.bytesOf(token)],
    });
    return lazily(output, (logprobs) => {
      const others = logprobs.logprobTokens.filter((asked) => !logprobs.top.some(({ token }) => token === asked.token));
      return rawJson({ ...entry(logprobs), top_logprobs: [...logprobs.top, ...others].map(entry) });
    });
  }

  /** For each prompt token but the first, it and the `count` best, by id. */
  *prompt({ logprobs = [] }: PromptInfo, count: number): Generator<unknown> {
    const entry = ({ token, logprob }: Logprob, rank: number): [number, object] => [
      token,
      { logprob: floored(logprob), rank, decoded_token: this.textOf(token) },
    ];
    yield null;
    for (const own of logprobs) {
      const best = own.top.slice(0, count).map((top, at) => entry(top, at + 1));
      yield rawJson(Object.fromEntries([...best, entry(own, own.rank)]));
    }
  }

  private textOf(token: number): string {
    const text =
      this.texts.get(token) ?? (this.returnTokensAsTokenIds ? `token_id:${token}` : this.vocabulary.textOf(token));
    this.texts.set(token, text);
    return text;
  }

  /** Where two tokens share a text the larger value stays, so that the largest in the map is still the best token's. */
  private byText(entries: readonly Logprob[]): Record<string, number> {
    // No prototype, since `__proto__` may be a token.
    const map: Record<string, number> = Object.create(null);
    for (const { token, logprob } of entries) {
      const text = this.textOf(token);
      map[text] = Math.max(map[text] ?? FLOOR, floored(logprob));
    }
    return map;
  }
}
