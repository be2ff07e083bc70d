import type { TemplateOptions } from '../text/template/chat-template.js';

/** Under the names that requests use. */
export interface SamplingDefaults {
  readonly temperature?: number;
  readonly top_p?: number;
  readonly top_k?: number;
  readonly min_p?: number;
  readonly presence_penalty?: number;
  readonly frequency_penalty?: number;
  readonly repetition_penalty?: number;
  /** Caps every request. */
  readonly max_new_tokens?: number;
  /** Caps every request's reasoning; -1 for no cap. */
  readonly thinking_token_budget?: number;
}

/** How requests are read and answered. Plain data, so that other threads can have it. */
export interface ServingSettings {
  /** Requests may use any; replies use the first. */
  readonly modelNames: readonly [string, ...string[]];
  readonly modelPath: string;
  readonly chatTemplate?: string | undefined;
  readonly templateOptions?: Omit<TemplateOptions, 'bosToken' | 'eosToken' | 'controlTokens'> | undefined;
  /** A JSON object as text, in which 1.0 is still 1.0 when it reaches another thread. */
  readonly templateVariables?: string | undefined;
  readonly trustRequestTemplate?: boolean | undefined;
  readonly sampling?: SamplingDefaults | undefined;
  /** -1 for no cap. */
  readonly maxLogprobs: number;
  readonly streamInterval?: number | undefined;
  readonly tokensAsIds?: boolean | undefined;
  readonly forceUsage?: boolean | undefined;
  readonly perRequestMetrics?: boolean | undefined;
  readonly hideCachedTokens?: boolean | undefined;
}

export interface HttpSettings {
  readonly apiKeys?: readonly string[] | undefined;
  readonly tls?: { readonly key: Buffer; readonly cert: Buffer; readonly ca?: Buffer | undefined } | undefined;
  readonly cors?:
    | {
        readonly origins: readonly string[];
        readonly methods?: readonly string[] | undefined;
        readonly headers?: readonly string[] | undefined;
        readonly credentials: boolean;
      }
    | undefined;
  readonly rootPath?: string | undefined;
  readonly keepAliveSeconds?: number | undefined;
  readonly requestIdHeaders?: boolean | undefined;
  readonly accessLog?: boolean | undefined;
  /** Logs each generation's sizes and sampling settings. */
  readonly logRequests?: boolean | undefined;
}
