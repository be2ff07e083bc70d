import { EngineDeadError, QueueFullError } from '../engine/errors.js';
import { messageOf, THREAD_START_FAILURE, UserError } from '../errors.js';
import { GRAMMAR_REFUSAL } from '../text/grammar/grammar.js';

/** An error as plain data, which each protocol words in its own shape. */
export interface Failure {
  readonly status: number;
  readonly message: string;
  readonly param?: string | undefined;
}

export class ApiError extends Error {
  override readonly name: string = 'ApiError';

  constructor(readonly failure: Failure) {
    super(failure.message);
  }
}

export const badRequest = (message: string, param?: string): ApiError => new ApiError({ status: 400, message, param });

export const OVERFLOW_PARAM = 'input_tokens';

/** Clients shorten their history only if they know the wording, and each looks for another part of this one. */
export function contextOverflow(input: number, output: number, limit: number): ApiError {
  return badRequest(
    `prompt is too long: ${input + output} tokens > ${limit} maximum ` +
      `(maximum context length is ${limit} tokens; input ${input}, output ${output})`,
    OVERFLOW_PARAM,
  );
}

export function failureOf(error: unknown): Failure {
  if (error instanceof ApiError) return error.failure;
  const message = messageOf(error);
  if (error instanceof QueueFullError) return { status: 429, message };
  if (error instanceof EngineDeadError) return { status: 503, message };
  if (error instanceof UserError || message.includes(GRAMMAR_REFUSAL)) return { status: 400, message };
  if (message.startsWith(THREAD_START_FAILURE) || /^E[MN]FILE\b/.test(message)) return { status: 503, message };
  // Fastify's own errors carry a status.
  const status = (error as { statusCode?: unknown } | undefined)?.statusCode;
  return { status: typeof status === 'number' && status >= 400 ? status : 500, message };
}

const ERROR_TYPES: Readonly<Record<number, string>> = {
  401: 'AuthenticationError',
  403: 'PermissionDeniedError',
  404: 'NotFoundError',
  429: 'RateLimitError',
  503: 'ServiceUnavailableError',
};

export function openAiError({ status, message, param }: Failure): { error: Record<string, unknown> } {
  const type = ERROR_TYPES[status] ?? (status < 500 ? 'BadRequestError' : 'InternalServerError');
  return { error: { message, type, param: param ?? null, code: status } };
}

/** Users' text as it goes into an error: quoted, and short. */
export function quoted(text: string): string {
  return JSON.stringify(text.length > 80 ? `${text.slice(0, 80)}…` : text);
}
