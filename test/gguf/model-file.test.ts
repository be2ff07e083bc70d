import {
  copyFileSync,
  mkdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { gguf } from '@huggingface/gguf';
import { describe, expect, test } from 'vitest';
import { UserError } from '../../src/errors.js';
import { openModelFile } from '../../src/gguf/model-file.js';
import { tensorTypeNamed } from '../../src/gguf/tensor-types.js';
import { packagePath } from '../../src/package-root.js';
import { type Value, writeGguf } from '../support/gguf-writer.js';
import { Random } from '../support/random.js';
import { temporaryFolder } from '../support/temporary.js';

const partName = (number: number) => `glm5-demo-Q4_K_M-0000${number}-of-00003.gguf`;
const demoPart = (number: number) => packagePath(`demo/${partName(number)}`);

function demoCopy() {
  const folder = temporaryFolder();
  for (const number of [1, 2, 3]) copyFileSync(demoPart(number), join(folder, partName(number)));
  return { folder, part: (number: number) => join(folder, partName(number)) };
}

function smallFile(metadata: Record<string, Value> = {}) {
  const path = join(temporaryFolder(), 'small.gguf');
  const tensors = ['a', 'b'].map((name) => ({ name, shape: [2, 32], type: tensorTypeNamed('Q8_0') }));
  writeGguf(path, { name: 'small', list: [['x'], ['y', 'z']], ...metadata }, tensors);
  return path;
}

function refusal(path: string): string {
  try {
    openModelFile(path);
  } catch (error) {
    expect(error).toBeInstanceOf(UserError);
    return (error as Error).message;
  }
  throw new Error('it opened');
}

describe('a split model', () => {
  test('reads as an independent reader reads it', async () => {
    const file = openModelFile(demoPart(1));
    const { metadata } = await gguf(demoPart(1), { allowLocalFile: true });
    for (const [key, value] of file.metadata.values)
      expect(value, key).toEqual((metadata as Record<string, unknown>)[key]);
    const theirs = [];
    for (const path of [demoPart(2), demoPart(3)]) {
      const { tensorInfos, tensorDataOffset } = await gguf(path, { allowLocalFile: true });
      for (const { name, shape, dtype, offset } of tensorInfos) {
        theirs.push({
          name,
          path,
          shape: shape.map(Number).reverse(),
          type: { id: dtype },
          offset: Number(tensorDataOffset + offset),
        });
      }
    }
    expect(theirs).toHaveLength(94);
    expect([...file.tensors.values()]).toMatchObject(theirs);
  });

  test('opens from any part, and from its folder whatever else lies there', () => {
    const { folder, part } = demoCopy();
    for (const stray of [`._${partName(1)}`, 'mmproj-F16.gguf', 'README.md']) writeFileSync(join(folder, stray), 'x');
    for (const path of [part(1), part(3), folder, `${folder}/`]) {
      expect(openModelFile(path).paths).toEqual([1, 2, 3].map(part));
    }
  });

  test("finds its parts beside a hub cache's links, not beside their targets", () => {
    const { folder, part } = demoCopy();
    mkdirSync(join(folder, 'snapshot'));
    for (const number of [1, 2, 3]) {
      renameSync(part(number), join(folder, `blob${number}`));
      symlinkSync(`../blob${number}`, join(folder, 'snapshot', partName(number)));
    }
    expect(openModelFile(join(folder, 'snapshot', partName(2))).tensors.size).toBe(94);
    rmSync(join(folder, 'blob3'));
    expect(refusal(join(folder, 'snapshot'))).toMatch(/part 3 of 3 is missing: .* is a link to nothing/);
  });

  test('is refused with a part missing, cut, misplaced, renamed or foreign', () => {
    const { folder, part } = demoCopy();
    truncateSync(part(3), statSync(part(3)).size - 1);
    expect(refusal(folder)).toMatch(/00003.gguf is cut short: it has 3483871 bytes of 3483872/);
    copyFileSync(part(2), part(3));
    expect(refusal(folder)).toMatch(/named as part 3 of 3, but its header says that it is part 2 of 3/);
    writeGguf(part(3), { 'split.no': 2, 'split.count': 3, 'split.tensors.count': 7 }, []);
    expect(refusal(folder)).toMatch(/00003-of-00003.gguf belongs to another model/);
    writeGguf(part(3), { 'split.no': 2, 'split.count': 3, 'split.tensors.count': 94 }, []);
    expect(refusal(folder)).toMatch(/hold 47 tensors, but the first expects 94/);
    renameSync(part(2), join(folder, 'renamed.gguf'));
    expect(refusal(part(1))).toMatch(/part 2 of 3 is missing/);
    expect(refusal(join(folder, 'renamed.gguf'))).toMatch(/is part 2 of 3, but its name/);
    expect(refusal(folder)).toMatch(/several models, so name one: glm5-demo.*00001-of-00003.gguf, renamed.gguf/);
  });
});

describe('one file', () => {
  test('keeps strings as they are, and may be merged from parts', () => {
    const { metadata } = openModelFile(smallFile({ token: '\ufeffword', 'split.count': 0 }));
    expect(metadata.string('token')).toBe('\ufeffword');
    expect(metadata.values.get('list')).toEqual([['x'], ['y', 'z']]);
    expect(() => metadata.integer('token')).toThrow('token should be an integer');
    expect(() => metadata.under('arch').integer('size')).toThrow('lacks arch.size');
  });

  test.each([
    ['', /is empty/],
    ['version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n', /Git LFS pointer/],
    ['<!DOCTYPE html><title>404</title>', /not a GGUF file: it is a web page/],
    ['\x10\0\0\0\0\0\0\0{"a":{}}', /safetensors/],
    ['\0'.repeat(100), /unfinished download/],
    ['GGUF\x01\0\0\0', /version 1/],
    ['GGUF\0\0\0\x03', /big-endian/],
  ])('says what %j is', (content, message) => {
    const path = join(temporaryFolder(), 'model.gguf');
    writeFileSync(path, content);
    expect(refusal(path)).toMatch(message);
  });

  test('says so when there is none', () => {
    const folder = temporaryFolder();
    expect(refusal(folder)).toMatch(/holds no .gguf file/);
    expect(refusal(join(folder, 'absent.gguf'))).toMatch(/absent.gguf does not exist/);
  });

  test('is refused when cut anywhere', () => {
    const path = smallFile();
    const { offset, bytes } = openModelFile(path).tensors.get('b') ?? expect.unreachable();
    for (let size = offset + bytes - 1; size >= 4; size--) {
      truncateSync(path, size);
      expect(refusal(path)).toMatch(/cut short/);
    }
  });

  test('opens or is refused in words, whichever bytes are damaged', () => {
    const path = smallFile();
    const original = readFileSync(path);
    const random = new Random(7);
    let refused = 0;
    for (let round = 0; round < 2000; round++) {
      const damaged = Buffer.from(original);
      for (let i = 0; i <= round % 3; i++) damaged[random.below(224)] = random.below(256);
      writeFileSync(path, damaged);
      try {
        for (const { offset, bytes } of openModelFile(path).tensors.values()) {
          if (offset + bytes > damaged.length) expect.unreachable('a tensor lies past the end');
        }
      } catch (error) {
        expect(error).toBeInstanceOf(UserError);
        refused++;
      }
    }
    expect(refused).toBeGreaterThan(1000);
  });
});
