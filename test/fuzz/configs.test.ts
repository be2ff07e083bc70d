// Both things that are called a config: a file of flags, and what a model's metadata says.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { stringify } from 'yaml';
import { FOREIGN_FLAGS } from '../../src/cli/flags/foreign.js';
import { parseFlags } from '../../src/cli/flags/parse.js';
import { SERVE_FLAGS } from '../../src/cli/flags/serve-flags.js';
import { UserError } from '../../src/errors.js';
import { kebabCase } from '../../src/flags/flag.js';
import { Metadata, type MetadataValue } from '../../src/gguf/metadata.js';
import { readConfig } from '../../src/model/config.js';
import { buildModel } from '../../src/model/model.js';
import { packagePath } from '../../src/package-root.js';
import { openEdited } from '../model/edited-model.js';
import { Random } from '../support/random.js';
import { temporaryFolder } from '../support/temporary.js';
import { anyValue, mangled, pick, ROUNDS_FACTOR } from './values.js';

const ROUNDS = 500 * ROUNDS_FACTOR;

/** Requires each input to be read or to be refused with a message, and both to happen. */
function fuzz<Input>(draw: (round: number) => Input, read: (input: Input) => unknown): void {
  let refused = 0;
  for (let round = 0; round < ROUNDS; round++) {
    const input = draw(round);
    try {
      read(input);
    } catch (error) {
      expect(error, `round ${round}: ${input}`).toBeInstanceOf(UserError);
      refused++;
    }
  }
  expect(Math.min(refused, ROUNDS - refused)).toBeGreaterThan(ROUNDS / 50);
}

function configReader(): (contents: string | Buffer) => unknown {
  const path = join(temporaryFolder(), 'config.yaml');
  return (contents) => {
    writeFileSync(path, contents);
    return parseFlags(['--config', path]);
  };
}

test('a damaged config file is read or refused', () => {
  const random = new Random(1);
  const shipped = readFileSync(packagePath('configs/glm-5-8x-rtx-pro-6000.yaml'), 'utf8').replace(/#.*\n/g, '\n');
  fuzz(() => mangled(random, Buffer.from(shipped)), configReader());
});

test('so is any value of any flag, in YAML or JSON', () => {
  const random = new Random(2);
  const names = Object.keys({ ...SERVE_FLAGS, ...FOREIGN_FLAGS }).map(kebabCase);
  const entry = (): [string, unknown] => [
    pick(random, names) + pick(random, ['', '', '', '.a', '.__proto__.a']),
    anyValue(random),
  ];
  fuzz((round) => (round % 2 ? stringify : JSON.stringify)(Object.fromEntries([entry(), entry()])), configReader());
  expect(({} as { a?: unknown }).a).toBeUndefined();
});

test.each([
  [
    'aliases that multiply',
    Array.from({ length: 30 }, (_, i) => `k${i}: &a${i} [${i ? `*a${i - 1}, *a${i - 1}` : 1}]`).join('\n'),
  ],
  ['an alias inside itself', 'override-generation-config: &a {b: *a}'],
  ['a list inside itself', 'served-model-name: &a [*a]'],
  ['deep nesting', `seed: ${'['.repeat(20_000)}${']'.repeat(20_000)}`],
  ['a key of many dots', `"override-generation-config${'.a'.repeat(20_000)}": 1\nport: x`],
])('a config file with %s is refused', (_, contents) => {
  expect(() => configReader()(contents)).toThrow(UserError);
});

test.each(['glm52-shared-index', 'kimi-k2'])('the metadata of %s with any values is read or refused', (name) => {
  const random = new Random(3);
  const { file, config, options } = openEdited(name);
  const keys = [...file.metadata.values.keys()].filter((key) => key.startsWith(config.architecture));
  const values = [undefined, 0, 1, 32, 64, -32, 0.5, 2 ** 24, 2 ** 32, 2n ** 63n, Number.NaN, 'yarn', true, [], [true]];
  const edit = (): [string, MetadataValue | undefined] => [pick(random, keys), pick(random, values)];
  fuzz(
    () => [edit(), edit()],
    (edits) => {
      const entries = [...new Map([...file.metadata.values, ...edits])].filter(([, value]) => value !== undefined);
      const metadata = new Metadata(new Map(entries as [string, MetadataValue][]));
      return buildModel(file, readConfig({ ...file, metadata }), options);
    },
  );
});
