import type { Config } from '../flags/flag.js';
import type { TemplateOptions } from '../text/template/chat-template.js';
import type { HTTP_FLAGS, REQUEST_FLAGS } from './flags.js';
import type { GenerationFields, SAMPLING_FIELDS } from './generation-fields.js';

/** Under the names that requests use. */
export interface SamplingDefaults extends Readonly<Pick<GenerationFields, keyof typeof SAMPLING_FIELDS>> {
  /** Caps every request. */
  readonly max_new_tokens?: number;
  /** Caps every request's reasoning; -1 for no cap. */
  readonly thinking_token_budget?: number;
}

/** How requests are read and answered. Plain data, so that other threads can have it. */
export interface ServingSettings extends Config<typeof REQUEST_FLAGS> {
  /** Requests may use any; replies use the first. */
  readonly modelNames: readonly [string, ...string[]];
  readonly modelPath: string;
  readonly chatTemplate?: string | undefined;
  readonly templateOptions?: Omit<TemplateOptions, 'bosToken' | 'eosToken' | 'controlTokens'> | undefined;
  /** A JSON object as text, in which 1.0 is still 1.0 when it reaches another thread. */
  readonly templateVariables?: string | undefined;
  readonly sampling?: SamplingDefaults | undefined;
}

export interface HttpSettings extends Config<typeof HTTP_FLAGS> {
  readonly tls?: { readonly key: Buffer; readonly cert: Buffer; readonly ca?: Buffer | undefined } | undefined;
}
