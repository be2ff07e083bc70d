import { closeSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { addon, filled, NO_CUDA, openCpu, openCuda, readFloats, using, worstError } from '../support/kernels.js';
import { Random } from '../support/random.js';

describe.each([
  ['cpu', () => openCpu(), false],
  ['cuda', () => openCuda(), NO_CUDA],
] as const)('a %s device', (_name, open, skip) => {
  test.skipIf(skip).each(['f32', 'f16', 'operand'] as const)('gives back what was written to a %s buffer', (format) => {
    const values = new Random(1).floats(3 * 64, format === 'operand' ? 1e6 : 1);
    const back = using(open(), (device) => readFloats(device, filled(device, format, 64, values)));
    expect(worstError(back, values, 64)).toBeLessThanOrEqual(format === 'f32' ? 0 : 3 * 2 ** -11);
  });
});

test('a device refuses what would run past its buffers', () => {
  using(openCpu(), (device) => {
    const rows = (format: 'f32' | 'operand', width: number) => device.createBuffer({ format, rows: 2, width });
    const norm = { name: 'blk.0.norm', kind: 'all_reduce_rms_norm', accumulate: false, epsilon: 1e-5 } as const;
    const buffers = { residual: rows('f32', 64), weight: rows('f32', 64), output: rows('operand', 64) };
    expect(() => device.write(buffers.residual, new Float32Array(64), 2)).toThrow('whole rows within');
    expect(() => device.compile([{ ...norm, ...buffers, partial: rows('f32', 32) }])).toThrow(
      'blk.0.norm: partial is 32 wide, not 64',
    );
    expect(() => device.compile([{ ...norm, ...buffers, output: rows('f32', 64) }])).toThrow('wrong format');
    const program = device.compile([{ ...norm, ...buffers }]);
    expect(() => device.run(program, { rows: 3, outputs: 0, longest: 0 })).toThrow('3 rows, and there is room for 2');
    device.release(buffers.weight);
    expect(() => device.compile([{ ...norm, ...buffers }])).toThrow('weight was released');
  });
});

test('a closed device says so', () => {
  const device = openCpu();
  device.close();
  expect(() => device.describe()).toThrow('closed');
});

test('two mappings of a region are the same memory, and a wait on it has a deadline', () => {
  const fd = addon.createRegion(4096);
  const [first, second] = [new Int32Array(addon.mapRegion(fd)), new Int32Array(addon.mapRegion(fd))];
  closeSync(fd);
  expect(addon.waitWhile(second, 5, 0, 2)).toBe(false);
  Atomics.store(first, 5, -7);
  expect(addon.waitWhile(second, 5, 0, 60_000)).toBe(true);
  expect(second[5]).toBe(-7);
});

test('a rank waits for the others only until its deadline, or an abort', () => {
  const fd = addon.createRegion(addon.processGroupBytes(3));
  const tpGroup = addon.joinProcessGroup({ fd, rank: 1, size: 3, timeoutMs: 5 });
  expect(() => tpGroup.exchange(0)).toThrow('rank 1 waited 5 ms');
  addon.abortProcessGroup(fd);
  closeSync(fd);
  expect(() => tpGroup.exchange(0)).toThrow('told to stop');
});

test('float16 rounding is to nearest even, and refuses what does not fit', () => {
  const bits = (...values: number[]) => [...new Uint16Array(addon.toHalves(Float32Array.from(values)).buffer)];
  expect(
    bits(1, -2, 65519, 2 ** -24, 2 ** -25, 3 * 2 ** -25, 1 + 2 ** -11, 1 + 3 * 2 ** -11, 2 ** -14 - 2 ** -26),
  ).toEqual([0x3c00, 0xc000, 0x7bff, 1, 0, 2, 0x3c00, 0x3c02, 0x400]);
  expect(() => bits(65520)).toThrow('does not fit');
});
