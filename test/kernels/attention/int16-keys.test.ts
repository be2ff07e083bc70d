// The CPU's int16 cache, against the reference.
import { describe, expect, test } from 'vitest';
import type { Device } from '../../../src/addon/types.js';
import { MlaProblem } from '../../support/attention/mla-problem.js';
import { decoding, part, Scene } from '../../support/attention/scene.js';
import {
  addon,
  filled,
  NO_CUDA,
  openCpu,
  openCuda,
  readFloats,
  runOperations,
  using,
  worstError,
} from '../../support/kernels.js';
import { Random } from '../../support/random.js';

const roundTrip = (device: Device, values: Float32Array): Float32Array =>
  readFloats(device, filled(device, 'i16', 32, values));

describe('int16 keys', () => {
  test('are within 2^-14 of the largest in their block, at every size that float32 has room for', () => {
    const random = new Random(1);
    const edge = Float32Array.from({ length: 32 }, (_, i) => (i % 3 ? 1 : -1) * (2 - 2 ** -23));
    using(openCpu(), (device) => {
      for (let exponent = -110; exponent <= 125; exponent++) {
        for (const values of [random.floats(32, 0.5), edge]) {
          const block = values.map((value) => value * 2 ** exponent);
          const errors = roundTrip(device, block).map((value, i) => Math.abs(value - (block[i] as number)));
          // A code that carries a bit of the scale and is clamped too moves by two steps, of a largest value twice as big.
          expect(Math.max(...errors), `2^${exponent}`).toBeLessThanOrEqual(
            2 ** -14 * (1 + 2 ** -20) * Math.max(...block.map(Math.abs)),
          );
        }
      }
    });
  });

  test.each([Number.NaN, Number.NEGATIVE_INFINITY])(
    'keep zeros zero, and spoil just the block that holds %d',
    (value) => {
      const values = using(openCpu(), (device) => roundTrip(device, new Float32Array(96).fill(value, 50, 51)));
      expect([...values].map((each) => (Number.isFinite(each) ? each : 'spoilt'))).toEqual(
        Array.from({ length: 96 }, (_, i) => (i >> 5 === 1 ? 'spoilt' : 0)),
      );
    },
  );

  test('are what mla_store_kv writes', () =>
    using(openCpu(), (device) => {
      const scene = new Scene({ ranges: decoding(21) });
      const { paging, cosSin } = scene.place(device);
      const cache = device.createBuffer({ format: 'i16', rows: scene.slots, width: 576 });
      const latent = new Random(2).floats(512);
      // The input is all ones, so the weight passes through.
      const [input, weight] = [
        filled(device, 'f32', 576, new Float32Array(576).fill(1)),
        filled(device, 'f32', 512, latent),
      ];
      runOperations(
        device,
        [{ kind: 'mla_store_kv', rows: paging.rows, cosSin, epsilon: 0, input, weight, cache }],
        scene.extent,
      );
      expect(part(readFloats(device, cache), scene.slot(0, 21), 576).subarray(0, 512)).toEqual(
        roundTrip(device, latent),
      );
    }));

  test.each(addon.cpuIsas)('give mla_attention on %s the results of float64', (isa) =>
    using(openCpu({ isa, threads: 2 }), (device) => {
      const problem = new MlaProblem({ ranges: decoding(400, 76), heads: 8, topK: 333, format: 'i16' });
      const sized = problem.cache.map((value, i) => value * 2 ** -((i >> 5) % 5));
      problem.cache.set(sized);
      const actual = problem.run(device);
      problem.cache.set(roundTrip(device, sized));
      expect(worstError(actual, problem.expected(), problem.kvLoraRank)).toBeLessThan(5e-5);
    }),
  );

  test.skipIf(NO_CUDA)('are refused on a GPU', () =>
    using(openCuda(), (device) => {
      expect(() => device.createBuffer({ format: 'i16', rows: 1, width: 32 })).toThrow('this device has no int16 keys');
    }),
  );
});
