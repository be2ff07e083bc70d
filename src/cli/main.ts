#!/usr/bin/env node
import { UserError } from '../errors.js';
import { VERSION } from '../version.js';
import { COMMANDS } from './commands.js';
import { type Command, helpOf } from './flags/help.js';
import { nearest } from './flags/names.js';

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
  return args.some(asksForHelp) ? console.log(helpOf(name, command)) : command.run(args);
}

try {
  await main(process.argv.slice(2));
} catch (error) {
  console.error('octavo:', error instanceof UserError ? error.message : error);
  process.exitCode = 1;
}
