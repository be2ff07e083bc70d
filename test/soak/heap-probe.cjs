// Preloaded into each of the server's threads. On SIGUSR2 they all collect garbage and print how much is left.
const { writeSync } = require('node:fs');
const { getHeapStatistics, setFlagsFromString } = require('node:v8');
const { runInNewContext } = require('node:vm');
const { BroadcastChannel, isMainThread, threadId } = require('node:worker_threads');

function report() {
  setFlagsFromString('--expose-gc');
  runInNewContext('gc')();
  const heap = getHeapStatistics();
  writeSync(1, `thread ${threadId} holds ${heap.used_heap_size} bytes\n`);
}

const channel = new BroadcastChannel('heap-probe');
channel.onmessage = report;
channel.unref();
if (isMainThread)
  process.on('SIGUSR2', () => {
    channel.postMessage('report');
    report();
  });
