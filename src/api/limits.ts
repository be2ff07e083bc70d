import { badRequest } from './errors.js';

/** What one request may hold. docs/api.md lists these, with the limits of JSON, templates and grammars. */
export const LIMITS = {
  bodyBytes: 64 << 20,
  /** For an upload that sends nothing, and for one as a whole. */
  uploadIdleSeconds: 30,
  uploadSeconds: 300,
  connections: 8192,
  promptCharacters: 8 << 20,
  detokenizedBytes: 24 << 20,
  /** Over all of a request's prompts. */
  promptTokens: 1 << 22,
  prompts: 2048,
  samples: 128,
  choices: 4096,
  messages: 32_768,
  tools: 1024,
  /** Over all tools. */
  toolParameters: 1 << 16,
  stopStrings: 256,
  stopCharacters: 1024,
  stopTokens: 1024,
  badWords: 1024,
  logprobTokenIds: 128,
  grammarCharacters: 1 << 20,
  /** Positions times alternatives, over all of a request's prompts. */
  promptLogprobs: 1 << 22,
} as const;

export function requireWithin(count: number, limit: number, what: string, param: string): void {
  if (count > limit) throw badRequest(`${param} has ${count} ${what}, and the limit is ${limit}`, param);
}
