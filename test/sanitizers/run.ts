// Builds the addon for the CPU under each sanitizer, in a folder of its own, and runs the native tests on it.
// Usage: run.ts [address | thread] [test files]
import { execFileSync, spawnSync } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { generateHeaders } from '../../src/addon/schema/codegen.js';
import { packagePath } from '../../src/package-root.js';

interface Sanitizer {
  readonly flags: string;
  readonly runtime: string;
  readonly tests: readonly string[];
}

const SANITIZERS: Readonly<Record<string, Sanitizer>> = {
  address: {
    flags: '-fsanitize=address,undefined -fno-sanitize-recover=all',
    runtime: 'libasan.so',
    tests: ['test/addon', 'test/kernels', 'test/sanitizers'],
  },
  thread: {
    flags: '-fsanitize=thread',
    runtime: 'libtsan.so',
    tests: ['test/addon', 'test/kernels/cpu-matmul/fused-moe', 'test/kernels/attention', 'test/sanitizers'],
  },
};

/** A value that the ordinary build found. */
function cached(name: string): string {
  const [, value] =
    new RegExp(`^${name}:\\w+=(.*)$`, 'm').exec(readFileSync(packagePath('.build/CMakeCache.txt'), 'utf8')) ?? [];
  if (!value) throw new Error(`the build has no ${name}: run "npm run build"`);
  return value;
}

function build(folder: string, { flags }: Sanitizer): void {
  const cmake = (...args: string[]): unknown => execFileSync('cmake', args, { stdio: ['ignore', 2, 2] });
  const settings = ['CMAKE_JS_INC', 'CMAKE_CXX_COMPILER'].map((name) => `-D${name}=${cached(name)}`);
  generateHeaders(folder);
  cmake(
    '-S',
    packagePath(''),
    '-B',
    folder,
    '-G',
    cached('CMAKE_GENERATOR'),
    `-DCMAKE_CXX_FLAGS=-O1 -g1 ${flags}`,
    ...settings,
  );
  cmake('--build', folder, '--parallel', process.env.CMAKE_BUILD_PARALLEL_LEVEL ?? String(availableParallelism()));
}

/** A rank's report need not fail its test, so reports go to files, and any file fails the run. */
function passes(folder: string, { runtime }: Sanitizer, tests: readonly string[]): boolean {
  const reports = join(folder, 'reports');
  rmSync(reports, { recursive: true, force: true });
  mkdirSync(reports);
  const log = `log_path='${join(reports, 'report')}'`;
  const library = execFileSync(cached('CMAKE_CXX_COMPILER'), [`-print-file-name=${runtime}`], { encoding: 'utf8' });
  const { status } = spawnSync(
    packagePath('node_modules/.bin/vitest'),
    ['run', '--config', packagePath('test/sanitizers/vitest.config.ts'), ...tests],
    {
      cwd: packagePath(''),
      stdio: 'inherit',
      env: {
        ...process.env,
        OCTAVO_TEST_FULL: '',
        OCTAVO_TEST_ADDON: join(folder, 'octavo.node'),
        OCTAVO_TEST_RUNTIME: library.trim(),
        // Node frees little at its exit, and is not instrumented.
        ASAN_OPTIONS: `${log}:detect_leaks=0:allocator_may_return_null=1`,
        UBSAN_OPTIONS: `${log}:print_stacktrace=1`,
        TSAN_OPTIONS: `${log}:ignore_noninstrumented_modules=1:allocator_may_return_null=1`,
      },
    },
  );
  const written = readdirSync(reports);
  for (const report of written) console.error(readFileSync(join(reports, report), 'utf8'));
  return status === 0 && written.length === 0;
}

const [only, ...files] = process.argv.slice(2);
if (only !== undefined && !Object.hasOwn(SANITIZERS, only)) throw new Error(`there is no sanitizer ${only}`);
for (const [name, sanitizer] of Object.entries(SANITIZERS)) {
  if (only !== undefined && only !== name) continue;
  const folder = packagePath(`.build/sanitize-${name}`);
  build(folder, sanitizer);
  const passed = passes(folder, sanitizer, files.length > 0 ? files : sanitizer.tests);
  console.log(`${sanitizer.flags}: ${passed ? 'passed' : 'FAILED'}`);
  if (!passed) process.exitCode = 1;
}
