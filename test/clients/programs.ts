import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { delimiter, resolve } from 'node:path';

export const PYTHON: string = process.env.PYTHON ?? 'python3';

/** What provides each check's program. */
const PROGRAMS: Readonly<Record<string, string>> = {
  lm_eval: "pip install 'lm_eval[api]'",
  guidellm: 'pip install guidellm',
  prometheus: 'the prometheus package',
  promtool: 'the prometheus package',
  jinja2: 'python3, or PYTHON, with pip install transformers jinja2',
};

export function missingPrograms(names: readonly string[]): string[] {
  const folders = (process.env.PATH ?? '').split(delimiter);
  const isInstalled = (name: string): boolean => folders.some((folder) => existsSync(resolve(folder, name)));
  return names
    .filter((name) => !PROGRAMS[name] || !isInstalled(name === 'jinja2' ? PYTHON : name))
    .map((name) => `${name} (${PROGRAMS[name] ?? 'no such check'})`);
}

/** Runs a program in `folder`, which is also its home, so that it reads no user's settings and stays off the network. */
export function run(
  folder: string,
  program: string,
  args: readonly string[],
  input = '',
): Promise<{ code: number; output: string }> {
  const env = { PATH: process.env.PATH, HOME: folder, HF_HUB_OFFLINE: '1', HF_DATASETS_OFFLINE: '1' };
  return new Promise((done) => {
    const options = { cwd: folder, env, timeout: 900_000, maxBuffer: 64 << 20 };
    const child = execFile(program, args, options, (error, stdout, stderr) =>
      done({ code: error ? Number(error.code) || 1 : 0, output: stdout + stderr }),
    );
    child.stdin?.end(input);
  });
}
