// Lays out the kit's folder as a checkout that is built and installed, with only what the kit runs.
import { execFileSync, spawnSync } from 'node:child_process';
import { copyFileSync, cpSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { packagePath } from '../../src/package-root.js';
import { VERSION } from '../../src/version.js';

const SOURCES = [
  ...['package.json', 'demo', 'docs/dev/testing.md', 'bench/gpu-kit'],
  ...['kernels', 'conformance', 'support', 'emulator'].map((folder) => `test/${folder}`),
];

/** For `npm query`: the server's packages but for those that build it or publish its events, and those that run the checks. */
const PACKAGES = ':root > :is(.prod, #vitest, #tsx, #commander):not(#cmake-js, #node-addon-api, #zeromq)';
const RUN_TIME_FILE = /\.([cm]?js|json|wasm)$|linux-x64-gnu\.node$|linux-x64\/bin\/esbuild$|\/licen[cs]e[^/]*$/i;

function copy(kit: string, path: string, wanted: RegExp = /./): void {
  const filter = (file: string): boolean =>
    statSync(file).isDirectory() ? basename(file) !== 'node_modules' : wanted.test(file);
  cpSync(packagePath(path), join(kit, path), { recursive: true, dereference: true, filter });
}

/** Vite's CSS compiler is large, and never loaded. */
function copyPackages(kit: string): void {
  const options = { cwd: packagePath(''), encoding: 'utf8', maxBuffer: Number.POSITIVE_INFINITY } as const;
  const found = execFileSync('npm', ['query', `${PACKAGES}, ${PACKAGES} :not([name^=lightningcss-])`], options);
  for (const { location } of JSON.parse(found) as { location: string }[]) copy(kit, location, RUN_TIME_FILE);
}

/** The programs that run PTX for the fragment checks and measure the constants. With no search path, they use the host's driver. */
function copyPrograms(kit: string): void {
  const paths = ['run-kernel', 'measure-constants'].map((name) => `.build/emulator/${name}`);
  for (const path of [...paths, '.build/emulator/constants.fatbin']) copy(kit, path);
  const script = join(dirname(kit), 'remove-search-path.cmake');
  writeFileSync(script, paths.map((path) => `file(RPATH_REMOVE FILE [==[${join(kit, path)}]==])\n`).join(''));
  execFileSync('cmake', ['-P', script]);
}

export function layOutKit(kit: string, addon: string): void {
  const commit = spawnSync('git', ['describe', '--always', '--dirty'], { cwd: packagePath(''), encoding: 'utf8' });
  for (const path of SOURCES) copy(kit, path);
  writeFileSync(join(kit, 'BUILD'), `${VERSION} ${commit.status === 0 ? commit.stdout : '\n'}`);
  copy(kit, 'dist', /\.js$/);
  symlinkSync('dist', join(kit, 'src'));
  copyPackages(kit);
  copyPrograms(kit);
  copyFileSync(addon, join(kit, '.build/octavo.node'));
  copyFileSync(process.execPath, join(kit, 'node'));
  copyFileSync(packagePath('bench/gpu-kit/run'), join(kit, 'run'));
}
