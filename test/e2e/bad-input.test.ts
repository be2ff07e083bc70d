// Whatever is wrong at the start gets one line on stderr and a non-zero exit, before any weight is loaded.
import { once } from 'node:events';
import { copyFileSync, cpSync, readdirSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { packagePath } from '../../src/package-root.js';
import { type Edits, writeEdited } from '../model/edited-model.js';
import { NO_CUDA } from '../support/kernels.js';
import { isRunning, runCli, spawnCli, workersOf } from '../support/server.js';
import { temporaryFolder } from '../support/temporary.js';

async function expectRefusal(args: readonly string[], cause: RegExp): Promise<void> {
  const cli = spawnCli(['serve', '--port', '0', '--device', 'cpu', ...args]);
  const workers = new Set<number>();
  const watch = setInterval(() => workersOf(cli.pid).map((pid) => workers.add(pid)), 20);
  // A server that starts after all must fail the test rather than outlive it.
  cli.waitFor(/ready at/).then(cli.stop, () => {});
  const { code, stdout, stderr } = await cli.exited;
  clearInterval(watch);
  expect(stderr).toMatch(/^octavo: [^\n]+\n$/);
  expect(stderr).toMatch(cause);
  expect([code, stdout.includes('loading weights'), [...workers].filter(isRunning)]).toEqual([1, false, []]);
}

/** A copy of the demo's three parts, after `damage`. */
function demoWith(damage: (parts: [string, string, string]) => void): string {
  const folder = temporaryFolder();
  cpSync(packagePath('demo'), folder, { recursive: true });
  const names = readdirSync(folder).filter((name) => name.endsWith('.gguf'));
  damage(names.sort().map((name) => join(folder, name)) as [string, string, string]);
  return folder;
}

const edited = (edits: Edits): string => writeEdited('glm5-small', edits);
const withNorm = (change: object): string =>
  edited({
    tensors: (all) => all.map((tensor) => (tensor.name === 'output_norm.weight' ? { ...tensor, ...change } : tensor)),
  });
const LFS_POINTER = 'version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n';

test.each<[string, () => string[], RegExp]>([
  ['a missing part', () => [demoWith(([, , last]) => rmSync(last))], /part 3 of 3 is missing/],
  ['a cut part', () => [demoWith(([, second]) => truncateSync(second, 100_000))], /00002-of-00003.gguf is cut short/],
  ['a mismatched part', () => [demoWith(([, second, last]) => copyFileSync(second, last))], /named as part 3 of 3/],
  ['no GGUF', () => [packagePath('package.json')], /not a GGUF/],
  ['an LFS pointer', () => [demoWith(([first]) => writeFileSync(first, LFS_POINTER))], /Git LFS pointer/],
  ['an architecture', () => [edited({ metadata: { 'general.architecture': 'mamba' } })], /architecture "mamba"/],
  ['a pre-tokenizer', () => [edited({ metadata: { 'tokenizer.ggml.pre': 'novel' } })], /pre-tokenizer "novel"/],
  [
    'a type',
    () => [withNorm({ type: { id: 27, name: 'I64', blockSize: 1, blockBytes: 8 } })],
    /output_norm.weight is I64/,
  ],
  ['a missing tensor', () => [edited({ tensors: (all) => all.slice(1) })], /lacks the tensor/],
  ['a misshapen tensor', () => [withNorm({ shape: [256] })], /output_norm.weight has the shape \[256\]/],
  ['a model that does not fit', () => [writeEdited('plan-glm5-full'), '--kv-cache-memory-bytes', '500T'], /not fit/],
  ['a chat template', () => ['--chat-template', '{% if %}'], /chat template does not parse/],
  ['a misspelt flag', () => ['--prot', '1'], /did you mean --port/],
])('%s', (_, args, cause) => expectRefusal(args(), cause));

test.skipIf(NO_CUDA)('more ranks than GPUs', () =>
  expectRefusal(['--device', 'cuda', '--tp', '16'], /16 ranks need 16 GPUs/),
);

test('a port in use', async () => {
  const squatter = createServer().listen(0, '127.0.0.1');
  onTestFinished(() => void squatter.close());
  await once(squatter, 'listening');
  const { port } = squatter.address() as AddressInfo;
  await expectRefusal(['--port', String(port)], new RegExp(`port ${port} on 127.0.0.1 is already in use`));
});

test('help, and a misspelt command', async () => {
  expect(await runCli(['serve', '-h'])).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('--tensor-parallel-size, --tp'),
  });
  expect(await runCli(['sevre'])).toMatchObject({ code: 1, stderr: expect.stringContaining('did you mean "serve"') });
});
