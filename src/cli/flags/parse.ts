// The arguments of `octavo serve`, and of the commands that take its flags.
import { UserError } from '../../errors.js';
import type { Args, FlagTable } from '../../flags/flag.js';
import { readCommandLine } from './command-line.js';
import { readConfigFile } from './config-file.js';
import { checkForeignFlags, FOREIGN_FLAGS } from './foreign.js';
import { GivenFlags } from './given.js';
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

/** `own` are the flags that `command` adds to those of `serve`. The command line beats the config file. */
export function parseFlags<Own extends FlagTable>(
  words: readonly string[],
  command: string = 'serve',
  own: Own = {} as Own,
): ParsedFlags<Own> {
  const names = new FlagNames(command, { ...SERVE_FLAGS, ...FOREIGN_FLAGS, ...own });
  const given = new GivenFlags();
  const { values } = given;
  const models = readCommandLine(words, names, given).concat((values.get('model') as string | undefined) ?? []);
  if (models.length > 1 && !arePartsOfOne(models))
    throw new UserError(`one model is served, but these were given: ${models.join(', ')}`);
  if (models.length > 0) values.set('model', models[0]);
  const config = values.get('config');
  for (const [name, value] of typeof config === 'string' ? readConfigFile(config, names).values : [])
    if (!values.has(name)) values.set(name, value);
  return { notices: checkForeignFlags(values), flags: given.of(SERVE_FLAGS), own: given.of(own) };
}
