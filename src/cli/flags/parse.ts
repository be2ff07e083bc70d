// The arguments of `octavo serve`, and of the commands that take its flags.

import { MIN_BLOCK_SIZE } from '../../engine/config/config.js';
import { UserError } from '../../errors.js';
import type { Args, FlagTable } from '../../flags/flag.js';
import { readConfigFile } from './config-file.js';
import { FOREIGN_FLAGS, judgeForeignFlag } from './foreign.js';
import { GivenFlags } from './given.js';
import { LaunchLine } from './launch-line.js';
import { FlagNames } from './names.js';
import { SERVE_FLAGS, type ServeArgs } from './serve-flags.js';

export interface ParsedFlags<Own extends FlagTable = FlagTable> {
  readonly flags: ServeArgs;
  readonly own: Args<Own>;
  /** A line for each flag that has no effect. */
  readonly notices: readonly string[];
}

/** As a shell gives them for `model-*.gguf`. */
function arePartsOfOne(paths: readonly string[]): boolean {
  return new Set(paths.map((path) => path.replace(/-\d{5}(-of-\d{5}\.gguf)$/i, '$1'))).size === 1;
}

/** Of Octavo's own flags, the values and keys that only another engine has a use for. */
function noticesOf({ blockSize = MIN_BLOCK_SIZE, speculativeConfig }: ServeArgs): string[] {
  const keys = speculativeConfig?.ignored?.join(', ');
  return [
    ...(blockSize < MIN_BLOCK_SIZE
      ? [`--block-size ${blockSize} has no effect: a page has ${MIN_BLOCK_SIZE} tokens or more`]
      : []),
    ...(keys
      ? [`--speculative-config has no use for ${keys}: Octavo drafts with the GGUF's block and its own kernels`]
      : []),
  ];
}

/** `own` are the flags that `command` adds to those of `serve`. The command line beats the config file. */
export function parseFlags<Own extends FlagTable>(
  words: readonly string[],
  command: string = 'serve',
  own: Own = {} as Own,
): ParsedFlags<Own> {
  const table = { ...SERVE_FLAGS, ...own };
  const names = new FlagNames(command, table, FOREIGN_FLAGS);
  const given = new GivenFlags();
  const { values } = given;
  const line = new LaunchLine(command, names, given, words);
  const models = line.models.concat((values.get('model') as string | undefined) ?? []);
  line.attempt(() => {
    if (models.length > 1 && !arePartsOfOne(models))
      throw new UserError(`one model is served, but these were given: ${models.join(', ')}`);
  });
  if (models.length > 0) values.set('model', models[0]);
  const config = values.get('config');
  const filed =
    typeof config === 'string'
      ? line.attempt(() => readConfigFile(config, names, (read) => line.attempt(read)))
      : undefined;
  for (const [name, value] of filed?.values ?? []) if (!values.has(name)) values.set(name, value);

  for (const [name, flag] of Object.entries(table)) line.attempt(() => given.of({ [name]: flag }), name);
  const foreign = Object.keys(FOREIGN_FLAGS).filter((name) => values.has(name));
  const notices = foreign.flatMap((name) => line.attempt(() => judgeForeignFlag(name, values), name) ?? []);
  line.requireNoProblem();
  const flags = given.of(SERVE_FLAGS);
  return { notices: [...notices, ...noticesOf(flags)], flags, own: given.of(own) };
}
