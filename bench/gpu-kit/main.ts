// The kit's one command: see docs/dev/testing.md.
import { readFileSync } from 'node:fs';
import { availableParallelism, constants } from 'node:os';
import { resolve } from 'node:path';
import { Command, Option } from 'commander';
import { messageOf } from '../../src/errors.js';
import { packagePath } from '../../src/package-root.js';
import { EMULATED, formatReport } from './format.js';
import { onEmulator, partsFor } from './parts.js';
import { isFault, type JobRecord, type Report, saveReport } from './report.js';
import { type Part, runParts } from './schedule.js';

/** Of the whole time, for starting Node and for stopping the last jobs. */
const SPARE_SECONDS = 10;

const PARTS = partsFor(availableParallelism());

const program = new Command('run')
  .option('--out <file>', 'where the report goes', 'gpu-report.json')
  .option('--minutes <count>', 'the time for everything', Number, 8)
  .addOption(new Option('--only <parts...>', 'run only these').choices(PARTS.map(({ name }) => name)))
  .option('--small', 'a few small cases, to try the kit itself')
  .parse();
const flags = program.opts<{ out: string; minutes: number; only?: string[]; small?: boolean }>();
if (!(flags.minutes >= 0.5 && flags.minutes <= 1440)) program.error('--minutes must be from 0.5 to 1440');

const path = resolve(flags.out);
const report: Report = {
  build: readFileSync(packagePath('BUILD'), 'utf8').trim(),
  startedAt: new Date().toISOString(),
  size: flags.small ? 'small' : 'full',
  finished: false,
  parts: {},
};
try {
  saveReport(path, report);
} catch (error) {
  program.error(`cannot write the report: ${messageOf(error)}`);
}

function changed(): void {
  if (onEmulator(report)) report.warning = EMULATED;
  saveReport(path, report);
}

function ended(part: Part, record: JobRecord): void {
  changed();
  console.log(`${process.uptime().toFixed(0).padStart(4)} s  ${record.status.padEnd(9)}  ${part.name}: ${record.name}`);
  if (isFault(record)) console.log(record.output?.slice(-600).replace(/^/gm, '        '));
}

// A closed terminal or pipe must not end the run.
process.stdout.on('error', () => undefined);
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
  process.on(signal, () => process.exit(128 + constants.signals[signal]));
}
process.chdir(packagePath(''));

const parts = PARTS.filter(({ name }) => name === 'host' || (flags.only?.includes(name) ?? true));
await runParts(parts, report, 60 * flags.minutes - SPARE_SECONDS, { changed, ended });
changed();
const status = Object.values(report.parts).flat().some(isFault) ? 1 : 0;
// A job that could not be killed would keep this process alive.
process.stdout.write(`\n${formatReport(report)}\n\nThe report is ${path}\n`, () => process.exit(status));
