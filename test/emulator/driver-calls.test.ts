// The addon finds the driver's calls by name at run time, so no linker checks that it asks for the right versions.
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { packagePath } from '../../src/package-root.js';
import { EMULATOR_FOLDER } from '../support/emulator/clients.js';
import { addon, NO_CUDA } from '../support/kernels.js';

/** From the toolkit that built the addon. */
function readHeader(): string {
  const cache = readFileSync(packagePath('.build/CMakeCache.txt'), 'utf8');
  return readFileSync(join(/^OCTAVO_CUDA_INCLUDE:PATH=(.*)$/m.exec(cache)?.[1] ?? '', 'cuda.h'), 'utf8');
}

const namesIn = (text: string, pattern: RegExp): string[] => [...text.matchAll(pattern)].map(([, name = '']) => name);

describe.skipIf(NO_CUDA)("the addon's driver calls", () => {
  test('are the versions that cuda.h declares, and the virtual GPU has them under those names', () => {
    const header = readHeader();
    // Where the header renames a call twice, the later renaming is for the driver's own build.
    const symbolOf = (call: string): string =>
      new RegExp(`#define ${call} +(?:__CUDA_API_PT\\w+\\()?(cu\\w+)`).exec(header)?.[1] ?? call;
    const calls = namesIn(readFileSync(packagePath('native/cuda/driver.h'), 'utf8'), /X\((cu\w+)\)/g);
    const symbols = calls.map(symbolOf);
    expect(symbols).toEqual(expect.arrayContaining(['cuInit', 'cuMemAlloc_v2', 'cuIpcOpenMemHandle_v2']));

    const listing = execFileSync('nm', ['-D', '--defined-only', join(EMULATOR_FOLDER, 'libcuda.so.1')]);
    const exported = namesIn(listing.toString(), / T (cu\w+)$/gm);
    expect(exported).toEqual(expect.arrayContaining(symbols));
    // The old names take other arguments in the real driver, so the addon could not open this one with them.
    expect(exported.filter((name) => symbolOf(name) !== name)).toEqual([]);
    expect(addon.listGpus().length).toBeGreaterThan(0);
  });
});
