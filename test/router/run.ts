// Three servers behind vllm-router, which must be on the PATH: see docs/dev/testing.md.
// Usage: npm run test:router [-- POLICY...]
import { spawnSync } from 'node:child_process';
import { reportCheck } from '../support/report-check.js';
import { startServer } from '../support/server.js';
import { checkKill, checkRollingUpdate, checkSessions, hitRate, PAGES } from './checks.js';
import { Fleet, flagsFor } from './fleet.js';

const LEAST_SHARE = 0.9;
/** It knows nothing of caches, so its miss shows that the hit rate's check can fail. */
const CONTROL = 'round_robin';

if (spawnSync('vllm-router', ['--help']).status !== 0) {
  console.error('vllm-router is not on the PATH: pip install vllm-router');
  process.exit(1);
}

const large = await startServer(flagsFor(PAGES.large));
const best: number = await hitRate(large.url, 1, 5).finally(() => large.stop());

for (const policy of process.argv.length > 2 ? process.argv.slice(2) : [CONTROL, 'cache_aware', 'kv_aware']) {
  const fleet = new Fleet(policy, PAGES.replica);
  let seed = 0;
  async function checkHits(concurrency: number): Promise<string> {
    const rate = await hitRate(fleet.url, ++seed, concurrency);
    const figures = `${rate.toFixed(3)}, which is ${((100 * rate) / best).toFixed(0)}% of one large server's`;
    if (rate >= LEAST_SHARE * best === (policy === CONTROL)) throw new Error(figures);
    return figures;
  }
  const others = {
    'hit rate, one request at a time': () => checkHits(1),
    ...(policy === 'kv_aware' && { 'sessions of messages': checkSessions }),
    kill: checkKill,
    'rolling update': checkRollingUpdate,
    'hit rate after it': () => checkHits(5),
  };
  try {
    await fleet.start(3);
    for (const [name, check] of Object.entries({ 'hit rate': () => checkHits(5), ...(policy !== CONTROL && others) }))
      await reportCheck(`${policy}, ${name}`, () => check(fleet));
  } finally {
    await fleet.close();
  }
}
