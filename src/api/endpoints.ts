import { countTokens, messages } from './anthropic/messages.js';
import type { Endpoint } from './endpoint.js';
import { chatCompletions } from './openai/chat.js';
import { completions } from './openai/completions.js';
import { responses } from './responses/responses.js';
import { detokenize, tokenize } from './tokenize/endpoints.js';
import { RENDER_ENDPOINTS } from './tokenize/render.js';

export const ENDPOINTS: readonly Endpoint[] = [
  completions,
  chatCompletions,
  messages,
  countTokens,
  responses,
  tokenize,
  detokenize,
  ...RENDER_ENDPOINTS,
];
