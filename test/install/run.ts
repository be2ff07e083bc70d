// Installs the package as a user would, in empty folders, and serves the demo model from each. It needs the npm
// registry and builds the addon three times, for the CPU alone unless OCTAVO_CUDA_ARCHS says otherwise.
import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { packagePath } from '../../src/package-root.js';

const scratch = mkdtempSync(join(tmpdir(), 'octavo-install-'));
// npm's own variables would point the inner commands back at this checkout.
const inherited = Object.entries(process.env).filter(
  ([name]) => !/^npm_(package|lifecycle|config_(local_)?prefix)/.test(name),
);
const env = { OCTAVO_CUDA_ARCHS: 'none', ...Object.fromEntries(inherited) };
const QUESTION = { prompt: 'The capital of France is', max_tokens: 2, temperature: 0 };

const run = (cwd: string, command: string, ...args: string[]): string =>
  execFileSync(command, args, { cwd, env, encoding: 'utf8', stdio: ['ignore', 'pipe', 'inherit'] });

function emptyProject(name: string): string {
  const folder = join(scratch, name);
  mkdirSync(folder);
  writeFileSync(join(folder, 'package.json'), '{"private": true, "type": "module"}');
  return folder;
}

async function expectToServe(how: string, cwd: string, octavo: string): Promise<void> {
  const server = spawn(octavo, ['serve', '--tp', '2', '--port', '0'], {
    cwd,
    env,
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const closed = once(server, 'close');
  try {
    let url: string | undefined;
    for await (const line of createInterface(server.stdout)) {
      url = /ready at (http:[^"\s]+)/.exec(line)?.[1];
      if (url) break;
    }
    assert(url, `${how}: the server never became ready`);
    server.stdout.resume();
    const request = { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(QUESTION) };
    assert.match(await (await fetch(`${url}/v1/completions`, request)).text(), /"text":" Paris\."/);
  } finally {
    server.kill();
  }
  assert.deepEqual(await closed, [0, null]);
  console.log(`ok: ${how}`);
}

function expectToEmbed(project: string): void {
  const source = `import { createServer, type Server } from 'octavo';
    const server: Server = await createServer({ tensorParallelSize: 2, port: 0, flags: ['--log-level', 'error'] });
    const request = { method: 'POST', headers: { 'content-type': 'application/json' }, body: '${JSON.stringify(QUESTION)}' };
    console.log(await (await fetch(server.url + '/v1/completions', request)).text());
    await server.close();`;
  writeFileSync(join(project, 'embed.ts'), source);
  run(
    project,
    packagePath('node_modules/.bin/tsc'),
    '--strict',
    '--module',
    'nodenext',
    '--target',
    'es2022',
    'embed.ts',
  );
  assert.match(run(project, process.execPath, 'embed.js'), /"text":" Paris\."/);
  console.log('ok: createServer, with its types');
}

try {
  const [packed] = JSON.parse(run(packagePath(''), 'npm', 'pack', '--json', '--pack-destination', scratch));
  const paths: string[] = packed.files.map((file: { path: string }) => file.path);
  assert.deepEqual(
    paths.filter((path) => /^(src|test|bench|recipes|docs\/dev|\.build)\/|\.map$/.test(path)),
    [],
  );
  console.log(`ok: the tarball has ${paths.length} files in ${(packed.size / 1e6).toFixed(1)} MB`);
  const tarball = join(scratch, packed.filename);

  const local = emptyProject('local');
  run(local, 'npm', 'install', tarball);
  await expectToServe('from the tarball', local, join(local, 'node_modules/.bin/octavo'));
  expectToEmbed(local);

  const global = emptyProject('global');
  run(global, 'npm', 'install', '--global', '--prefix', join(global, 'prefix'), tarball);
  await expectToServe('from the tarball, with -g', global, join(global, 'prefix/bin/octavo'));

  const fromGit = emptyProject('git');
  run(fromGit, 'npm', 'install', `git+file://${packagePath('')}`);
  await expectToServe(
    "from a Git URL, at the checkout's last commit",
    fromGit,
    join(fromGit, 'node_modules/.bin/octavo'),
  );
} finally {
  rmSync(scratch, { recursive: true, force: true });
}
