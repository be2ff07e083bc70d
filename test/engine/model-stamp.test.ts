import * as fs from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { ModelStamp } from '../../src/engine/planning/model-stamp.js';
import { GIB, MIB } from '../../src/units.js';
import { temporaryFolder } from '../support/temporary.js';

type Change = (path: string, size: number) => void;

function writeSparse(path: string, size: number, start: string): void {
  fs.writeFileSync(path, start);
  fs.truncateSync(path, size);
  fs.utimesSync(path, 1, 1);
}

/** With the date put back. */
function overwrite(path: string, at: number): void {
  const fd = fs.openSync(path, 'r+');
  fs.writeSync(fd, 'x', at);
  fs.closeSync(fd);
  fs.utimesSync(path, 1, 1);
}

const replacing =
  (start: string): Change =>
  (path, size) => {
    writeSparse(`${path}.new`, size, start);
    fs.renameSync(`${path}.new`, path);
  };

const touch: Change = (path) => fs.utimesSync(path, 2, 2);

async function changeAfter(change: Change, size: number): Promise<string | undefined> {
  const path = join(temporaryFolder(), 'model.gguf');
  writeSparse(path, size, 'first');
  const stamp = new ModelStamp([path]);
  // File times are as coarse as the kernel's tick.
  await sleep(20);
  change(path, size);
  return stamp.change()?.replace(`the model file ${path} `, '');
}

describe.each([20 * MIB + 5, 50 * GIB + 5])('a model file of %d bytes', (size) => {
  test.each<[string, Change]>([
    ['a hard link', (path) => fs.linkSync(path, `${path}.backup`)],
    ['a chmod', (path) => fs.chmodSync(path, 0o400)],
  ])('is the same after %s', async (_, change) => expect(await changeAfter(change, size)).toBeUndefined());

  test.each<[string, Change]>([
    ['changed', (path) => overwrite(path, 9 * MIB)],
    ['changed', (path) => overwrite(path, size - MIB / 2)],
    ['replaced', replacing('other')],
    ['removed', (path) => fs.renameSync(path, `${path}.old`)],
  ])('is known to be %s, even with its size and date kept', async (word, change) => {
    expect(await changeAfter(change, size)).toBe(`was ${word} while in use`);
  });
});

test('a new date, or a new copy, is harmless only where the whole file is hashed', async () => {
  expect(await changeAfter(touch, MIB)).toBeUndefined();
  expect(await changeAfter(replacing('first'), MIB)).toBeUndefined();
  expect(await changeAfter(touch, GIB)).toBe('was changed while in use');
});
