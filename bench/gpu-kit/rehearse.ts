// `npm run gpu-kit:rehearse`: runs the whole kit at full size on the virtual GPU in launch-only mode. It fails on an illegal
// launch, on any other error, and if the host's own work would not fit a part's time.
import { execFileSync, spawnSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { sumOf } from '../../src/bench/sum.js';
import { fixed } from '../../src/bench/table.js';
import { packagePath } from '../../src/package-root.js';
import { EMULATOR_FOLDER } from '../../test/support/emulator/clients.js';
import { printTable } from '../../test/support/print-table.js';
import { partsFor } from './parts.js';
import { isFault, type Report, tally } from './report.js';

/** The host that the schedule is for. */
const HOST_CORES = 16;

function rehearse(folder: string): Report {
  const archive = join(folder, 'kit.tar.xz');
  const pack = ['--import', 'tsx', packagePath('bench/gpu-kit/pack.ts'), '--quick', '--out', archive];
  execFileSync(process.execPath, pack, { stdio: 'inherit' });
  execFileSync('tar', ['-xf', archive], { cwd: folder });
  const kit = join(folder, 'octavo-gpu-kit');
  const env = {
    LD_LIBRARY_PATH: EMULATOR_FOLDER,
    // Unlike --import, this reaches threads too.
    NODE_OPTIONS: `--require ${join(kit, 'test/emulator/launch-only.mjs')}`,
    OCTAVO_EMULATOR_LAUNCH_ONLY: '1',
    OCTAVO_KIT_REHEARSAL: '1',
    OCTAVO_NCCL: join(EMULATOR_FOLDER, 'libnccl-stand-in.so'),
  };
  const flags = ['--minutes', '1440', ...process.argv.slice(2)];
  spawnSync(join(kit, 'run'), flags, { cwd: folder, env, stdio: 'inherit' });
  return JSON.parse(readFileSync(join(folder, 'gpu-report.json'), 'utf8')) as Report;
}

const folder = mkdtempSync(join(tmpdir(), 'octavo-rehearsal-'));
try {
  const report = rehearse(folder);
  const parts = partsFor(HOST_CORES).flatMap(({ name, weight, slots = 1, isOpenEnded }) => {
    const jobs = report.parts[name] ?? [];
    const times = jobs.map(({ seconds = 0 }) => seconds);
    const seconds = Math.max(sumOf(times, Number) / slots, ...times);
    const ok = !jobs.some(isFault) && (isOpenEnded || seconds <= weight);
    return jobs.length > 0 ? { name, jobs, slots, seconds, weight, ok } : [];
  });
  printTable(
    `Seconds here, shared among the slots of a host with ${HOST_CORES} cores`,
    parts.map(({ name, jobs, slots, seconds, weight, ok }) => ({
      Part: name,
      Jobs: tally(jobs),
      Slots: slots,
      Seconds: fixed(seconds, 0),
      Limit: weight,
      '': ok ? 'ok' : 'FAIL',
    })),
  );
  if (!report.finished || !parts.every(({ ok }) => ok)) process.exitCode = 1;
} finally {
  rmSync(folder, { recursive: true });
}
