// `npm run gpu-kit`: see docs/dev/testing.md.
import { execFileSync, spawnSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { Command } from 'commander';
import { loadAddon } from '../../src/addon/load.js';
import { messageOf } from '../../src/errors.js';
import { packagePath } from '../../src/package-root.js';
import { inUnits, MIB } from '../../src/units.js';
import { layOutKit } from './contents.js';

const NAME = 'octavo-gpu-kit';
const BUILD_FOLDER = packagePath('.build-kit');

const program = new Command('npm run gpu-kit --')
  .option('--out <file>', 'where the archive goes', join(BUILD_FOLDER, `${NAME}.tar.xz`))
  .option('--architectures <list>', 'the GPUs to build machine code for', '90,120')
  .option('--most-mib <size>', 'refuse an archive that is not smaller than this', Number, 55)
  .option('--quick', 'pack the addon that is already built')
  .parse();
const flags = program.opts<{ out: string; architectures: string; mostMib: number; quick?: boolean }>();
if (!(flags.mostMib > 0)) program.error('--most-mib must be a number above 0');

function buildAddon(): string {
  const env = { ...process.env, OCTAVO_CUDA_ARCHS: flags.architectures };
  const args = [packagePath('scripts/build.mjs'), '--native-only', '--out', BUILD_FOLDER];
  execFileSync(process.execPath, args, { env, stdio: 'inherit' });
  return join(BUILD_FOLDER, 'octavo.node');
}

function pack(staging: string): void {
  if (process.arch !== 'x64') throw new Error('it carries this Node and this build, so it has to be made on x86-64');
  if (!loadAddon().hasCuda) throw new Error('this build has no CUDA: install the CUDA toolkit');
  layOutKit(join(staging, NAME), flags.quick ? packagePath('.build/octavo.node') : buildAddon());
  const args = ['-c', '-I', 'xz -T0 --x86 --lzma2', '--owner=0', '--group=0', '-f', '-', NAME];
  const most = flags.mostMib * MIB;
  const { stdout: archive, stderr, status, error } = spawnSync('tar', args, { cwd: staging, maxBuffer: most });
  if (archive?.length >= most) throw new Error(`it is too large, and must be under ${flags.mostMib} MiB`);
  if (status !== 0) throw error ?? new Error(String(stderr).trim());
  const out = resolve(process.env.INIT_CWD ?? '', flags.out);
  mkdirSync(dirname(out), { recursive: true });
  writeFileSync(out, archive);
  console.log(`${out}: ${inUnits(archive.length)}`);
}

const staging = mkdtempSync(join(tmpdir(), 'octavo-kit-'));
try {
  pack(staging);
} catch (error) {
  console.error(`octavo: the kit was not made: ${messageOf(error)}`);
  process.exitCode = 1;
} finally {
  rmSync(staging, { recursive: true });
}
