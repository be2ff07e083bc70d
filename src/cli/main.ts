#!/usr/bin/env node
import { UserError } from '../errors.js';
import { VERSION } from '../version.js';
import { bench } from './bench.js';
import { doctor } from './doctor.js';
import { serveHelp } from './flags/help.js';
import { nearest } from './flags/names.js';
import { parseFlags } from './flags/parse.js';
import { inspect } from './inspect.js';
import { LogSink } from './log-sink.js';
import { pull } from './pull.js';
import { stopSignal } from './stop-signal.js';

interface Command {
  readonly summary: string;
  help(): string;
  run(args: readonly string[]): Promise<void>;
}

const COMMANDS: Readonly<Record<string, Command>> = {
  serve: {
    summary: 'Serve a model over the OpenAI and Anthropic APIs',
    help: serveHelp,
    async run(args) {
      const parsed = parseFlags(args);
      const stop = stopSignal();
      // Imported late, so that help and a misspelt flag do not wait for the whole server.
      const { serve } = await import('./serve.js');
      const output = new LogSink(1);
      await serve(parsed, stop, output).finally(async () => {
        // Even an exit would wait for the write that is stuck.
        if (!(await output.close())) process.removeAllListeners('SIGTERM').kill(process.pid, 'SIGTERM');
      });
    },
  },
  bench,
  doctor,
  inspect,
  pull,
};

function usage(): string {
  const lines = Object.entries(COMMANDS).map(([name, { summary }]) => `  ${name.padEnd(10)}${summary}`);
  return ['Usage: octavo COMMAND [flags]', '', ...lines, '', '"octavo COMMAND --help" lists its flags.'].join('\n');
}

async function main([name, ...args]: readonly string[]): Promise<void> {
  const asksForHelp = (word: string | undefined): boolean => word === '--help' || word === '-h';
  if (name === undefined || name === 'help' || asksForHelp(name)) return console.log(usage());
  if (name === '--version' || name === '-v') return console.log(VERSION);
  const names = Object.keys(COMMANDS);
  if (!names.includes(name)) {
    const hint = nearest(name, names);
    const advice = hint ? `did you mean "${hint}"?` : `the commands are: ${names.join(', ')}`;
    throw new UserError(`the command "${name}" is unknown: ${advice}`);
  }
  const command = COMMANDS[name] as Command;
  return args.some(asksForHelp) ? console.log(command.help()) : command.run(args);
}

try {
  await main(process.argv.slice(2));
} catch (error) {
  console.error('octavo:', error instanceof UserError ? error.message : error);
  process.exitCode = 1;
}
