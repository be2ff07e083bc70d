// One process or thread of `runRanks`.
import { parentPort, workerData } from 'node:worker_threads';
import { loadAddon } from '../../src/addon/load.js';
import type { RankContext, RankJob, RankReply } from './ranks.js';

type RankFunction = (context: RankContext, input: unknown) => unknown;

async function perform({ module, name, input, fd, rank, size, timeoutMs }: RankJob): Promise<RankReply> {
  try {
    const addon = loadAddon();
    if (!parentPort) addon.dieWithParent();
    const run = ((await import(module)) as Record<string, RankFunction | undefined>)[name];
    if (!run) throw new Error(`${module} exports no ${name}`);
    return {
      value: await run({ tpGroup: addon.joinProcessGroup({ fd, rank, size, timeoutMs }), rank, size, fd }, input),
    };
  } catch (error) {
    return { error: error instanceof Error ? (error.stack ?? error.message) : String(error) };
  }
}

if (parentPort) parentPort.postMessage(await perform(workerData as RankJob));
else {
  process.once('message', async (job) => {
    process.send?.(await perform(job as RankJob), () => process.disconnect());
  });
}
