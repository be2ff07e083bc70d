// Given to Node with --import, this makes every worker follow a reference: see docs/dev/testing.md.
import { appendFileSync } from 'node:fs';
import { resultWordsOf } from '../../../dist/channel/layout.js';
import { workerSettings, wrapDevices } from '../../support/wrap-devices.mjs';
import { ForcedChoices } from './choices.mjs';
import { forceDrafts, forceTokens, placeRows, readSequences } from './steps.mjs';

function follow(device) {
  const sequences = readSequences(process.env.OCTAVO_TEST_REFERENCE);
  const choices = new ForcedChoices(device);
  const passes = new Map();
  const finished = [];
  return {
    compile(operations) {
      // The check at start compiles operations one by one.
      if (operations.length === 1) return device.compile(operations);
      const [begin] = operations;
      const { rewired, choosers } = choices.rewire(operations);
      const program = device.compile(rewired);
      passes.set(program.id, { begin, beginAlone: device.compile([begin]), choosers });
      return program;
    },
    // A step runs to its end here, since the next one would overwrite the choices that it made.
    submit(program, step) {
      const { begin, beginAlone, choosers } = passes.get(program.id);
      const rows = placeRows(device, begin, beginAlone, step, sequences);
      for (const chooser of choosers) chooser.force(rows);
      const results = new Int32Array(resultWordsOf(step));
      device.submit(program, forceTokens(step, rows));
      device.collect(results);
      forceDrafts(device, begin.carried, step, rows, results);
      finished.push(results);
      const reports = choosers.map((chooser) => `${JSON.stringify(chooser.compare(rows))}\n`);
      appendFileSync(process.env.OCTAVO_TEST_CHOICES_REPORT, reports.join(''));
    },
    collect: (results) => results.set(finished.shift()),
  };
}

if (workerSettings) wrapDevices(follow);
