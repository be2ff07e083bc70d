// A server for a test to kill. It prints a line once its workers are loading, or with `ready` once they have loaded.
import { Recorder, startScripted } from '../support/engine/scripted-engine.js';

const observer = new Recorder();
if (process.argv[2] === 'ready') {
  await startScripted({}, {}, observer);
  console.log('ready');
} else {
  observer.loading = (bytes) => {
    if (bytes === 2) console.log('loading');
  };
  await startScripted({ fault: { rank: 0, at: 'load', action: 'hang' } }, {}, observer);
}
