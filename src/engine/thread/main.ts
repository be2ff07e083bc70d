// The scheduler's thread. An uncaught error here reaches the main thread, and stops the engine.
import { parentPort, workerData } from 'node:worker_threads';
import type { ConstraintFactory, ConstraintModule } from '../types.js';
import { SchedulerLoop } from './loop.js';
import type { ThreadSettings } from './protocol.js';

async function loadConstraints({ url, settings }: ConstraintModule): Promise<ConstraintFactory> {
  const module = (await import(url)) as { default: (settings: unknown) => ConstraintFactory };
  return module.default(settings);
}

if (!parentPort) throw new Error('the scheduler runs only as a thread of the engine');
const settings = workerData as ThreadSettings;
new SchedulerLoop(settings, parentPort, settings.constraints && (await loadConstraints(settings.constraints))).start();
