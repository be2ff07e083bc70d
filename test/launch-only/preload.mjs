// Given to Node with --import, this serves a model of any size on the virtual GPU without reading its matrices.
import fs, { appendFileSync } from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import os from 'node:os';
import '../emulator/launch-only.mjs';
import { workerSettings, wrapDevices } from '../support/wrap-devices.mjs';

// Offloaded experts are never written here, so the host may seem to have room for them.
if (process.argv.includes('--cpu-offload-gb')) {
  const { readFileSync } = fs;
  os.freemem = () => 2 ** 39;
  fs.readFileSync = (path, ...rest) =>
    /\/memory\.(max|limit_in_bytes)$/.test(path) ? 'max' : readFileSync(path, ...rest);
  syncBuiltinESMExports();
}

if (workerSettings) {
  // One rank's counts are enough, and eight would fill gigabytes.
  if (workerSettings.tpGroup.rank > 0) delete process.env.OCTAVO_EMULATOR_COUNTERS;
  wrapDevices((device) => ({
    load: (matrix, source) => source instanceof Uint8Array && device.load(matrix, source),
    collect(results) {
      device.collect(results);
      const { total, free } = device.memory();
      appendFileSync(process.env.OCTAVO_TEST_MEMORY_REPORT, `${1 - free / total}\n`);
    },
  }));
}
