// Lays out the kit's folder like the repository, with every TypeScript file compiled.
import { execFileSync, spawnSync } from 'node:child_process';
import {
  copyFileSync,
  cpSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { isBuiltin } from 'node:module';
import { basename, dirname, join } from 'node:path';
import { buildSync, transformSync } from 'esbuild';
import { packagePath } from '../../src/package-root.js';
import { VERSION } from '../../src/version.js';

interface Dependent {
  readonly dependencies?: Readonly<Record<string, string>>;
}

const BUILD_ONLY = ['cmake-js', 'node-addon-api'];
const RUN_TIME_FILE = /\.([cm]?js|json|wasm)$|linux-x64-gnu\.node$|\/licen[cs]e[^/]*$/i;

/** Kernel tests start their ranks with `--import tsx`, which has nothing to do here. */
const STAND_INS = { vitest: "export * from '../../bench/gpu-kit/vitest-stand-in.js';\n", tsx: '' };

const filesUnder = (folder: string, pattern: RegExp): string[] =>
  readdirSync(packagePath(folder), { recursive: true, encoding: 'utf8' })
    .map((file) => `${folder}/${file}`)
    .filter((file) => pattern.test(file));

function write(kit: string, path: string, content: string): void {
  mkdirSync(dirname(join(kit, path)), { recursive: true });
  writeFileSync(join(kit, path), content);
}

function copy(kit: string, path: string, wanted: RegExp = /./): void {
  const filter = (file: string): boolean =>
    statSync(file).isDirectory() ? basename(file) !== 'node_modules' : wanted.test(file);
  cpSync(packagePath(path), join(kit, path), { recursive: true, dereference: true, filter });
}

/** Compiles the checks and all that they import, file by file. Gives the packages that they use. */
function compileChecks(kit: string): string[] {
  const entryPoints = [
    ...['main', 'job', 'routes'].map((name) => `bench/gpu-kit/${name}.ts`),
    ...filesUnder('test/kernels', /\.ts$/),
    'test/support/rank-main.ts',
    'test/emulator/fragments.test.ts',
  ];
  const options = { format: 'esm', platform: 'node', target: 'node20' } as const;
  const { inputs } = buildSync({
    ...options,
    entryPoints,
    absWorkingDir: packagePath(''),
    bundle: true,
    packages: 'external',
    metafile: true,
    write: false,
    outdir: kit,
  }).metafile;
  const sources = Object.entries(inputs).filter(([path]) => !path.startsWith('src/'));
  for (const [path] of sources) {
    const source = readFileSync(packagePath(path), 'utf8').replace(/(new URL\('[^']+)\.ts'/g, "$1.js'");
    write(kit, path.replace(/\.ts$/, '.js'), transformSync(source, { ...options, loader: 'ts' }).code);
  }
  return sources
    .flatMap(([, { imports }]) => imports)
    .filter(({ external, path }) => external && !isBuiltin(path) && !path.startsWith('.'))
    .map(({ path }) => path.split('/', path.startsWith('@') ? 2 : 1).join('/'));
}

function copyPackages(kit: string, extra: readonly string[]): void {
  const { packages } = JSON.parse(readFileSync(packagePath('package-lock.json'), 'utf8')) as {
    packages: Record<string, Dependent | undefined>;
  };
  const needsOf = (path: string): string[] => Object.keys(packages[path]?.dependencies ?? {});
  const locate = (name: string, from: string): string => {
    const path = join(from, 'node_modules', name);
    if (packages[path]) return path;
    if (from === '.') throw new Error(`package-lock.json lacks ${name}`);
    return locate(name, dirname(from));
  };
  const roots = [...needsOf(''), ...extra].filter((name) => !BUILD_ONLY.includes(name) && !(name in STAND_INS));
  const wanted = new Set(roots.map((name) => locate(name, '.')));
  for (const path of wanted) {
    for (const name of needsOf(path)) wanted.add(locate(name, path));
    copy(kit, path, RUN_TIME_FILE);
  }
  for (const [name, code] of Object.entries(STAND_INS)) {
    write(kit, `node_modules/${name}/package.json`, JSON.stringify({ name, type: 'module', exports: './index.js' }));
    write(kit, `node_modules/${name}/index.js`, code);
  }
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
  write(kit, 'BUILD', `${VERSION} ${commit.status === 0 ? commit.stdout : '\n'}`);
  for (const path of [
    'package.json',
    'demo',
    'bench/gpu-kit/torch_peer.py',
    'docs/dev/testing.md',
    'test/emulator/launch-only.mjs',
  ])
    copy(kit, path);
  for (const path of ['test/kernels', 'test/conformance', 'test/support', 'test/emulator/fixtures'])
    copy(kit, path, /(?<!\.ts)$/);
  copy(kit, 'dist', /\.js$/);
  symlinkSync('dist', join(kit, 'src'));
  copyPackages(kit, compileChecks(kit));
  copyPrograms(kit);
  copyFileSync(addon, join(kit, '.build/octavo.node'));
  copyFileSync(process.execPath, join(kit, 'node'));
  copyFileSync(packagePath('bench/gpu-kit/run'), join(kit, 'run'));
}
