import { readdirSync, readFileSync, statSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { generateHeaders } from '../../src/addon/schema/codegen.js';
import { temporaryFolder } from '../support/temporary.js';

test('the build writes again only the generated headers that differ', () => {
  const folder = temporaryFolder();
  generateHeaders(folder);
  const paths = readdirSync(join(folder, 'generated')).map((name) => join(folder, 'generated', name));
  const stale = paths[0] as string;
  const text = readFileSync(stale, 'utf8');
  writeFileSync(stale, '');
  for (const path of paths) utimesSync(path, 1, 1);
  generateHeaders(folder);
  expect(paths.filter((path) => statSync(path).mtimeMs !== 1000)).toEqual([stale]);
  expect(readFileSync(stale, 'utf8')).toBe(text);
});
