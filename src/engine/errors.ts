/** The workers have gone, so no request can be served. */
export class EngineDeadError extends Error {
  override readonly name: string = 'EngineDeadError';
}

/** Too many sequences are waiting; the same request may succeed later. */
export class QueueFullError extends Error {
  override readonly name: string = 'QueueFullError';
}
