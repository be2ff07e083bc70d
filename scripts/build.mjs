// Installs what is missing, then builds the addon and the TypeScript. Each part does only what has changed.
// Usage: build.mjs [--native-only | --typescript-only] [--with-emulator] [--out FOLDER] [--copy-to FOLDER]
import { spawnSync } from 'node:child_process';
import { chmodSync, copyFileSync, existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { availableParallelism } from 'node:os';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { chooseCuda, fail, requireHostTools } from './toolchain.mjs';

const root = fileURLToPath(new URL('..', import.meta.url));
const require = createRequire(import.meta.url);
const { values: flags } = parseArgs({
  options: {
    'native-only': { type: 'boolean' },
    'typescript-only': { type: 'boolean' },
    'with-emulator': { type: 'boolean' },
    out: { type: 'string' },
    'copy-to': { type: 'string' },
  },
});
const out = resolve(root, flags.out ?? '.build');

/** Output goes to stderr, so that stdout is the server's alone. @param {string} command @param {string[]} args */
function run(command, args) {
  const { status, error } = spawnSync(command, args, { cwd: root, stdio: ['ignore', 2, 2] });
  if (status !== 0) fail(`the build failed in "${[command, ...args].join(' ')}"${error ? `: ${error.message}` : ''}`);
}

/** @param {string} path @returns {unknown} */
const readJson = (path) => (existsSync(path) ? JSON.parse(readFileSync(path, 'utf8')) : undefined);

function installDependencies() {
  const { dependencies, devDependencies } = readJson(join(root, 'package.json'));
  const { packages } = readJson(join(root, 'package-lock.json'));
  const isCurrent = (/** @type {string} */ name) =>
    readJson(join(root, 'node_modules', name, 'package.json'))?.version === packages[`node_modules/${name}`].version;
  if (Object.keys({ ...dependencies, ...devDependencies }).every(isCurrent)) return;
  run('npm', ['install', '--no-save', '--include=dev', '--ignore-scripts']);
}

function buildAddon() {
  requireHostTools();
  const cuda = chooseCuda();
  const stamp = join(out, 'settings.json');
  const before = readJson(stamp);
  const definitions = {
    OCTAVO_NVCC: cuda.nvcc,
    OCTAVO_CUDA_ARCHS: cuda.architectures.join(','),
    OCTAVO_EMULATOR: flags['with-emulator'] || before?.definitions.OCTAVO_EMULATOR === 'ON' ? 'ON' : 'OFF',
  };
  // CMake's cache holds absolute paths, so it cannot follow a checkout that has moved.
  if (before && before.root !== root) rmSync(out, { recursive: true });
  console.error(`octavo: building for ${cuda.summary}`);
  if (JSON.stringify(before) !== JSON.stringify({ root, definitions })) {
    const settings = Object.entries(definitions).map(([name, value]) => `--CD${name}=${value || 'OFF'}`);
    run(process.execPath, [
      require.resolve('cmake-js/bin/cmake-js'),
      'configure',
      '-l',
      'error',
      '-O',
      out,
      ...settings,
    ]);
    writeFileSync(stamp, JSON.stringify({ root, definitions }));
  }
  run('cmake', [
    '--build',
    out,
    '--parallel',
    process.env.CMAKE_BUILD_PARALLEL_LEVEL ?? String(availableParallelism()),
  ]);
  if (flags['copy-to']) copyFileSync(join(out, 'octavo.node'), resolve(flags['copy-to'], 'octavo.node'));
}

function buildTypeScript() {
  run(join(root, 'node_modules/.bin/tsc'), []);
  chmodSync(join(root, 'dist/cli/main.js'), 0o755);
}

if (flags['typescript-only']) {
  // This is what gets packed, so it must hold nothing of a source file that has gone.
  rmSync(join(root, 'dist'), { recursive: true, force: true });
  buildTypeScript();
} else if (flags['native-only']) {
  // To install from a Git URL, npm first installs in a clone that it throws away. Only the second build is of use.
  if (!process.env._PACOTE_NO_PREPARE_) buildAddon();
} else {
  requireHostTools();
  installDependencies();
  buildAddon();
  buildTypeScript();
}
