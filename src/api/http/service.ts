import type { Logger } from 'pino';
import type { Engine } from '../../engine/types.js';
import { ApiError } from '../errors.js';
import type { Metrics } from '../metrics.js';
import type { Preparer } from '../prepare/preparer.js';
import type { HttpSettings } from '../settings.js';
import type { Drain } from './drain.js';
import type { RequestRecord } from './request-log.js';

/** What the routes serve. */
export interface Service {
  readonly preparer: Preparer;
  readonly http: HttpSettings;
  readonly metrics: Metrics;
  readonly logger: Logger;
  readonly drain?: Drain;
  readonly trace?: ((record: RequestRecord) => void) | undefined;
  /** Absent while the weights load. */
  engine(): Engine | undefined;
}

export function loadedEngine(service: Service): Engine {
  const engine = service.engine();
  if (!engine) throw new ApiError({ status: 503, message: 'the model is still loading' });
  return engine;
}
