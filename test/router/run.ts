// Three servers behind vllm-router, which must be on the PATH: see docs/dev/testing.md.
// Usage: npm run test:router [-- POLICY...]
import { spawnSync } from 'node:child_process';
import { messageOf } from '../../src/errors.js';
import { startServer } from '../support/server.js';
import { checkKill, checkRollingUpdate, hitRate, PAGES } from './checks.js';
import { Fleet, flagsFor } from './fleet.js';

const LEAST_SHARE = 0.9;
/** It knows nothing of caches, so its miss shows that the hit rate's check can fail. */
const CONTROL = 'round_robin';

if (spawnSync('vllm-router', ['--help']).status !== 0) {
  console.error('vllm-router is not on the PATH: pip install vllm-router');
  process.exit(1);
}

const large = await startServer(flagsFor(PAGES.large));
const best: number = await hitRate(large.url, 1).finally(() => large.stop());

for (const policy of process.argv.length > 2 ? process.argv.slice(2) : [CONTROL, 'cache_aware', 'kv_aware']) {
  const fleet = new Fleet(policy, PAGES.replica);
  let seed = 0;
  async function checkHits(): Promise<string> {
    const rate = await hitRate(fleet.url, ++seed);
    const figures = `${rate.toFixed(3)}, which is ${((100 * rate) / best).toFixed(0)}% of one large server's`;
    if (rate >= LEAST_SHARE * best === (policy === CONTROL)) throw new Error(figures);
    return figures;
  }
  const faults = { kill: checkKill, 'rolling update': checkRollingUpdate, 'hit rate after it': checkHits };
  let name = 'start';
  try {
    await fleet.start(3);
    for (const [next, check] of Object.entries({ 'hit rate': checkHits, ...(policy !== CONTROL && faults) })) {
      name = next;
      console.log(`ok   ${policy}, ${name}: ${await check(fleet)}`);
    }
  } catch (error) {
    console.log(`FAIL ${policy}, ${name}: ${messageOf(error)}\nThe router's last words:\n${fleet.log.slice(-1500)}`);
    process.exitCode = 1;
  } finally {
    await fleet.close();
  }
}
