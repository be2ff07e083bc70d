// Given to Node with --import, this plants the fault that OCTAVO_TEST_PLANT names (see faults.mjs) in every worker.
// The shipped code is not changed: its modules and its addon are wrapped as they load.
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { register } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { ADDON_PATH, loadInPlaceOfAddon } from '../../support/other-addon.mjs';
import { workerSettings, wrapDevices } from '../../support/wrap-devices.mjs';
import { FAULTS } from './faults.mjs';

/** Loads a copy of the addon in which one kernel's embedded PTX is edited. */
function editPtx({ entry, from, to }) {
  const bytes = readFileSync(ADDON_PATH);
  let edits = 0;
  for (let start = bytes.indexOf(`.entry ${entry}`); start >= 0; start = bytes.indexOf(`.entry ${entry}`, start + 1)) {
    const end = bytes.indexOf('\n}\n', start);
    for (let at = bytes.indexOf(from, start); at >= 0 && at < end; at = bytes.indexOf(from, at + 1)) {
      bytes.write(to.padEnd(from.length), at);
      edits++;
    }
  }
  if (edits === 0) throw new Error(`the PTX of ${entry} has no ${from}`);
  loadInPlaceOfAddon((load) => {
    const folder = mkdtempSync(join(tmpdir(), 'octavo-test-'));
    writeFileSync(join(folder, 'edited.node'), bytes);
    load(join(folder, 'edited.node'));
    rmSync(folder, { recursive: true });
  });
}

function plant({ rank: onlyRank, ptx, device, module, wrap }, rank) {
  if (onlyRank !== undefined && onlyRank !== rank) return;
  if (ptx) editPtx(ptx);
  if (device) wrapDevices(device);
  if (module) {
    globalThis.plantedWrapper = wrap;
    register('./wrap-export.mjs', import.meta.url, { data: module });
  }
}

if (workerSettings) plant(FAULTS[process.env.OCTAVO_TEST_PLANT], workerSettings.tpGroup.rank);
