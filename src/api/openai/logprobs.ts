import type { ScoredToken, TokenScores } from '../../engine/types.js';
import type { Vocabulary } from '../../text/vocabulary.js';
import type { PromptInfo } from '../generation/job.js';

/** JSON has no infinity, so this stands for minus infinity too. */
const FLOOR = -9999;
const floored = (logprob: number): number => Math.max(logprob, FLOOR);

export interface CompletionLogprobs {
  readonly tokens: string[];
  readonly token_logprobs: (number | null)[];
  readonly top_logprobs: (Record<string, number> | null)[];
  readonly text_offset: number[];
}

/** Writes one reply's logprobs in OpenAI's and vLLM's shapes. */
export class LogprobWriter {
  private readonly texts = new Map<number, string>();
  /** By choice, the code points of the tokens written so far. */
  private readonly offsets = new Map<number, number>();

  constructor(
    private readonly vocabulary: Vocabulary,
    private readonly tokensAsIds: boolean,
  ) {}

  /** `echoed` comes first, with null for its first token. At most `count` alternatives are listed. */
  completion(
    choice: number,
    echoed: PromptInfo | undefined,
    output: readonly TokenScores[],
    count: number,
  ): CompletionLogprobs {
    const logprobs: CompletionLogprobs = { tokens: [], token_logprobs: [], top_logprobs: [], text_offset: [] };
    let offset = this.offsets.get(choice) ?? 0;
    const add = (token: number, scores?: TokenScores): void => {
      const text = this.textOf(token);
      logprobs.tokens.push(text);
      logprobs.token_logprobs.push(scores ? floored(scores.logprob) : null);
      logprobs.top_logprobs.push(
        scores ? this.byText([...scores.top.slice(0, count), scores, ...scores.probes]) : null,
      );
      logprobs.text_offset.push(offset);
      offset += [...text].length;
    };
    for (const [at, token] of echoed?.tokens.entries() ?? []) add(token, echoed?.scores?.[at - 1]);
    for (const scores of output) add(scores.token, scores);
    this.offsets.set(choice, offset);
    return logprobs;
  }

  chat(output: readonly TokenScores[]): object[] {
    const entry = ({ token, logprob }: ScoredToken): object => ({
      token: this.textOf(token),
      logprob: floored(logprob),
      bytes: [...this.vocabulary.bytesOf(token)],
    });
    return output.map((scores) => {
      const others = scores.probes.filter((probe) => !scores.top.some(({ token }) => token === probe.token));
      return { ...entry(scores), top_logprobs: [...scores.top, ...others].map(entry) };
    });
  }

  /** For each prompt token but the first, it and the `count` best, by id. */
  prompt({ scores = [] }: PromptInfo, count: number): (object | null)[] {
    const entry = ({ token, logprob }: ScoredToken, rank: number): [number, object] => [
      token,
      { logprob: floored(logprob), rank, decoded_token: this.textOf(token) },
    ];
    const positions = scores.map((own) =>
      Object.fromEntries([...own.top.slice(0, count).map((top, at) => entry(top, at + 1)), entry(own, own.rank)]),
    );
    return [null, ...positions];
  }

  private textOf(token: number): string {
    const text = this.texts.get(token) ?? (this.tokensAsIds ? `token_id:${token}` : this.vocabulary.textOf(token));
    this.texts.set(token, text);
    return text;
  }

  /** Where two tokens share a text the larger value stays, so that the largest in the map is still the best token's. */
  private byText(entries: readonly ScoredToken[]): Record<string, number> {
    // No prototype, since `__proto__` may be a token.
    const map: Record<string, number> = Object.create(null);
    for (const { token, logprob } of entries) {
      const text = this.textOf(token);
      map[text] = Math.max(map[text] ?? FLOOR, floored(logprob));
    }
    return map;
  }
}
