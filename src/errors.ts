/** An error that the user can fix. The command line prints its message alone, with no stack trace. */
export class UserError extends Error {
  override readonly name: string = 'UserError';
}

/** The cache cannot hold `--max-model-len`. A sharded one might. */
export class CacheTooSmallError extends UserError {}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Opens the message, which is all of an error that crosses threads. The usual cause is a lack of file descriptors. */
export const THREAD_START_FAILURE = 'the server could not start a thread: ';

export const threadStartError = (cause: unknown): Error => new Error(THREAD_START_FAILURE + messageOf(cause));
