// Usage: npm run gpu-kit:docs -- REPORT
import { readFileSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { Command } from 'commander';
import { messageOf } from '../../src/errors.js';
import { packagePath } from '../../src/package-root.js';
import { withMeasurements } from './format.js';
import type { Report } from './report.js';

const program = new Command('npm run gpu-kit:docs --').argument('<report>', "the kit's JSON report").parse();
const page = packagePath('docs/performance.md');
try {
  const path = resolve(process.env.INIT_CWD ?? '', program.args[0] as string);
  const report = JSON.parse(readFileSync(path, 'utf8').trim()) as Report;
  if (!report?.parts) throw new Error(`${path} is not a report of the kit.`);
  writeFileSync(page, withMeasurements(readFileSync(page, 'utf8'), report));
} catch (error) {
  program.error(`${page} is unchanged. ${messageOf(error)}`);
}
