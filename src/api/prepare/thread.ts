// The entry of a thread that prepares large requests.
import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import type { Endpoint } from '../endpoint.js';
import { ENDPOINTS } from '../endpoints.js';
import { type Failure, failureOf } from '../errors.js';
import type { ModelSizes } from '../text-context.js';
import { Preparer, type PreparerSource } from './preparer.js';

export interface PrepareTask {
  readonly path: string;
  readonly bytes: ArrayBuffer;
  readonly sizes: ModelSizes;
}

export type PrepareResult = { readonly plan: unknown } | { readonly failure: Failure };

const port = parentPort as MessagePort;
const preparer = new Preparer(workerData as PreparerSource);

port.on('message', async ({ path, bytes, sizes }: PrepareTask) => {
  const endpoint = ENDPOINTS.find((candidate) => candidate.path === path) as Endpoint;
  const result: PrepareResult = await preparer.prepare(endpoint, bytes, sizes).then(
    (plan) => ({ plan }),
    (error: unknown) => ({ failure: failureOf(error) }),
  );
  port.postMessage(result);
});
