import type { EngineInfo } from '../engine/types.js';
import type { ChatTemplate } from '../text/template/chat-template.js';
import type { Tokenizer } from '../text/tokenizer.js';
import type { ServingSettings } from './settings.js';

export type ModelSizes = Pick<EngineInfo, 'maxModelLen' | 'vocabularySize'>;

/** What it takes to turn a request into tokens. */
export interface TextContext extends ModelSizes {
  readonly settings: ServingSettings;
  readonly tokenizer: Tokenizer;
  /** The server's template, or one made from `source`. Throws if there is none. */
  template(source?: string): ChatTemplate;
}
