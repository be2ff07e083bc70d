import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { stringify } from 'yaml';
import { type Json, send } from '../api/harness.js';
import { ALERTS_PATH, alertRules, dashboardQueries } from '../metrics/monitoring.js';
import { run } from './programs.js';

const ATTEMPTS = 120;
const START_MS = 30_000;

export async function checkPromtool(url: string, folder: string): Promise<string> {
  const rules = await run(folder, 'promtool', ['check', 'rules', ALERTS_PATH]);
  assert.equal(rules.code, 0, rules.output);
  const { output } = await run(folder, 'promtool', ['check', 'metrics'], (await send(`${url}/metrics`)).text);
  const objections = output.trim().split('\n');
  assert.deepEqual(
    objections.filter((line) => !/^vllm:\w+ metric names should not contain ':'$/.test(line)),
    [],
  );
  return `the rules are valid, and all ${objections.length} objections to the metrics are to the colon`;
}

/** The queries and rules that do not yet give a sound answer. */
async function unanswered(prometheus: string): Promise<string[]> {
  const left: string[] = [];
  for (const query of dashboardQueries()) {
    const filled = query.replaceAll('$model', '.*').replaceAll('$__rate_interval', '1m');
    const { json } = await send(`${prometheus}/api/v1/query?query=${encodeURIComponent(filled)}`);
    const values: number[] = json?.data?.result.map(({ value }: Json) => Number(value[1])) ?? [];
    if (values.length === 0 || !values.every(Number.isFinite)) left.push(`${query}: ${JSON.stringify(json)}`);
  }
  const rules: Json[] = (await send(`${prometheus}/api/v1/rules`)).json?.data.groups[0]?.rules ?? [];
  const isQuiet = (alert: string): boolean =>
    rules.some(({ name, health, state }) => name === alert && health === 'ok' && state === 'inactive');
  return [...left, ...alertRules().flatMap(({ alert }) => (isQuiet(alert) ? [] : alert))];
}

export async function checkPrometheus(url: string, folder: string): Promise<string> {
  const config = {
    global: { scrape_interval: '1s', evaluation_interval: '1s' },
    rule_files: [ALERTS_PATH],
    scrape_configs: [{ job_name: 'octavo', static_configs: [{ targets: [new URL(url).host] }] }],
  };
  writeFileSync(join(folder, 'prometheus.yml'), stringify(config));
  const args = ['--config.file=prometheus.yml', '--storage.tsdb.path=data', '--web.listen-address=127.0.0.1:0'];
  const child = spawn('prometheus', args, { cwd: folder, stdio: ['ignore', 'ignore', 'pipe'] });
  const exited = once(child, 'exit');
  try {
    let address: string | undefined;
    // Ending it ends its log, and so the wait for a line that some versions never write.
    const deadline = setTimeout(() => child.kill(), START_MS);
    for await (const line of createInterface(child.stderr)) {
      address = /Listening on.* address=(127\.0\.0\.1:\d+)/.exec(line)?.[1];
      if (address) break;
    }
    clearTimeout(deadline);
    assert.ok(address, 'Prometheus did not start, or does not log the port that it listens on (2.42 does)');
    child.stderr.resume();
    let left: string[] = [];
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      await send(`${url}/v1/completions`, { prompt: 'Once upon a time' });
      await sleep(1000);
      left = await unanswered(`http://${address}`);
      if (left.length === 0) break;
    }
    assert.deepEqual(left, []);
    return `${dashboardQueries().length} dashboard queries give finite values, and ${alertRules().length} alert rules evaluate`;
  } finally {
    child.kill();
    await exited;
  }
}
