// Runs the built command line as a user would.
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { packagePath } from '../../src/package-root.js';

export interface CliResult {
  readonly code: number | null;
  readonly stdout: string;
  readonly stderr: string;
}

export interface CliProcess {
  readonly pid: number;
  readonly exited: Promise<CliResult>;
  /** Stdout and stderr so far. */
  output(): string;
  /** The first match in the output. Rejects, with the output, if the process ends without one. */
  waitFor(pattern: RegExp): Promise<RegExpExecArray>;
  /** Sends SIGTERM, and waits for the end. */
  stop(): Promise<CliResult>;
}

export interface RunningServer extends CliProcess {
  readonly url: string;
}

const children = new Set<ChildProcess>();
process.on('exit', () => {
  for (const child of children) child.kill('SIGKILL');
});

/** `env` is added to this process's own. `wrapper` is a command that execs the rest. */
export function spawnCli(args: readonly string[], env: NodeJS.ProcessEnv = {}, wrapper: string[] = []): CliProcess {
  const [program = '', ...words] = [...wrapper, process.execPath, packagePath('dist/cli/main.js'), ...args];
  const child = spawn(program, words, {
    env: { ...process.env, OCTAVO_API_KEY: '', VLLM_API_KEY: '', ...env },
    stdio: ['ignore', 'pipe', 'pipe'],
  });
  children.add(child);
  const texts = { stdout: '', stderr: '', both: '' };
  for (const name of ['stdout', 'stderr'] as const) {
    child[name].setEncoding('utf8').on('data', (text: string) => {
      texts[name] += text;
      texts.both += text;
      child.emit('output');
    });
  }
  const exited = once(child, 'close').then(([code]): CliResult => {
    children.delete(child);
    return { code, stdout: texts.stdout, stderr: texts.stderr };
  });
  return {
    pid: child.pid as number,
    exited,
    output: () => texts.both,
    async waitFor(pattern) {
      for (;;) {
        const match = pattern.exec(texts.both);
        if (match) return match;
        if (!children.has(child)) throw new Error(`octavo ended before it printed ${pattern}:\n${texts.both}`);
        await Promise.race([once(child, 'output'), exited]);
      }
    },
    stop() {
      child.kill('SIGTERM');
      return exited;
    },
  };
}

/** Runs `octavo ARGS` to its end. */
export function runCli(args: readonly string[], env?: NodeJS.ProcessEnv): Promise<CliResult> {
  return spawnCli(args, env).exited;
}

/** Runs `octavo serve ARGS` on a free port, and waits until it is ready. */
export async function startServer(
  args: readonly string[],
  env?: NodeJS.ProcessEnv,
  wrapper?: string[],
): Promise<RunningServer> {
  const server = spawnCli(['serve', '--port', '0', ...args], env, wrapper);
  const [, url = ''] = await server.waitFor(/ready at ([^\s"]+)[\s"]/);
  return { ...server, url };
}

/** Empty for a process that has gone. */
function readProc(path: string): string {
  try {
    return readFileSync(`/proc/${path}`, 'utf8');
  } catch {
    return '';
  }
}

/** The server's worker processes. Its main thread starts them. */
export function workersOf(pid: number): number[] {
  return readProc(`${pid}/task/${pid}/children`).split(' ').filter(Boolean).map(Number);
}

export function isRunning(pid: number): boolean {
  return /^State:\s+[^ZX\s]/m.test(readProc(`${pid}/status`));
}

/** `VmRSS` is a process's resident memory, and `VmHWM` its peak. */
export function memoryOf(pid: number, field: 'VmRSS' | 'VmHWM'): number {
  return 1024 * Number(new RegExp(`^${field}:\\s+(\\d+)`, 'm').exec(readProc(`${pid}/status`))?.[1]);
}

/** What each of a process's descriptors is open on. */
export function descriptorsOf(pid: number): string[] {
  return readdirSync(`/proc/${pid}/fd`).flatMap((fd) => {
    try {
      return readlinkSync(`/proc/${pid}/fd/${fd}`);
    } catch {
      // It was closed meanwhile.
      return [];
    }
  });
}

/** The value of a metric's first series. */
export async function metricOf({ url }: RunningServer, name: string): Promise<number> {
  const text = await (await fetch(`${url}/metrics`)).text();
  return Number(new RegExp(`^${name}\\{.*\\} (\\S+)$`, 'm').exec(text)?.[1]);
}
