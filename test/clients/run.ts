// Runs real evaluation, benchmark and monitoring programs against the demo model, all on loopback, and Python's
// jinja2 against the template interpreter.
// Usage: npm run test:clients [-- NAME...]
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { messageOf } from '../../src/errors.js';
import { startServer } from '../support/server.js';
import { checkGuidellm } from './guidellm.js';
import { checkLmEval } from './lm-eval.js';
import { missingPrograms } from './programs.js';
import { checkPrometheus, checkPromtool } from './prometheus.js';
import { checkTemplates } from './templates.js';

const CHECKS: Readonly<Record<string, (url: string, folder: string) => Promise<string>>> = {
  lm_eval: checkLmEval,
  guidellm: checkGuidellm,
  prometheus: checkPrometheus,
  promtool: checkPromtool,
  jinja2: checkTemplates,
};

const names: string[] = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(CHECKS);
const missing: string[] = missingPrograms(names);
if (missing.length > 0) {
  console.error(`these are not on PATH: ${missing.join(', ')}`);
  process.exit(1);
}

const server = await startServer(['--device', 'cpu']);
for (const [name, check] of Object.entries(CHECKS).filter(([candidate]) => names.includes(candidate))) {
  const folder = mkdtempSync(join(tmpdir(), 'octavo-clients-'));
  try {
    console.log(`ok   ${name}: ${await check(server.url, folder)}`);
  } catch (error) {
    console.log(`FAIL ${name}: ${messageOf(error)}`);
    process.exitCode = 1;
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}
await server.stop();
