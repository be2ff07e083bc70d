import { ChatTemplate } from '../../text/template/chat-template.js';
import { Tokenizer } from '../../text/tokenizer.js';
import { Vocabulary, type VocabularyData } from '../../text/vocabulary.js';
import type { Endpoint } from '../endpoint.js';
import { ApiError, badRequest, quoted } from '../errors.js';
import type { ServingSettings } from '../settings.js';
import type { ModelSizes } from '../text-context.js';
import { parseBody } from './validate.js';

/** All that a thread needs to build a `Preparer`. */
export interface PreparerSource {
  readonly vocabulary: VocabularyData;
  readonly settings: ServingSettings;
}

/** Turns request bodies into plans on the thread that it was made on. */
export class Preparer {
  readonly tokenizer: Tokenizer;
  readonly chatTemplate: ChatTemplate | undefined;

  /** Throws a `UserError` for a tokenizer or a template that is damaged. */
  constructor(readonly source: PreparerSource) {
    this.tokenizer = new Tokenizer(new Vocabulary(source.vocabulary));
    const { chatTemplate } = source.settings;
    this.chatTemplate = chatTemplate === undefined ? undefined : this.compile(chatTemplate);
  }

  async prepare(endpoint: Endpoint, bytes: ArrayBuffer, sizes: ModelSizes): Promise<unknown> {
    const { settings } = this.source;
    const body = parseBody(bytes, endpoint.body);
    const { model } = body;
    if (typeof model === 'string' && model !== '' && !settings.modelNames.includes(model)) {
      const message = `the model ${quoted(model)} does not exist; this server has ${settings.modelNames.join(', ')}`;
      throw new ApiError({ status: 404, message, param: 'model' });
    }
    const template = (source?: string): ChatTemplate => this.templateFor(source);
    return endpoint.prepare(body, { ...sizes, settings, tokenizer: this.tokenizer, template });
  }

  private templateFor(source: string | undefined): ChatTemplate {
    if (source !== undefined) {
      if (this.source.settings.trustRequestChatTemplate) return this.compile(source);
      throw badRequest('a request may bring a chat_template only under --trust-request-chat-template', 'chat_template');
    }
    if (this.chatTemplate) return this.chatTemplate;
    throw badRequest('the model has no chat template: start the server with --chat-template', 'messages');
  }

  private compile(source: string): ChatTemplate {
    const { vocabulary, controlTokens } = this.tokenizer;
    return new ChatTemplate(source, {
      ...this.source.settings.templateOptions,
      controlTokens,
      bosToken: vocabulary.spelling(vocabulary.data.bos),
      eosToken: vocabulary.spelling(vocabulary.data.eos),
    });
  }
}
