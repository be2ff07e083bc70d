// Changes what a rank's device does from outside the shipped code, by wrapping the addon as it loads.
import { createRequire } from 'node:module';
import { isMainThread } from 'node:worker_threads';
import { ADDON_PATH } from './other-addon.mjs';

/** A worker's settings, in a module that Node's --import runs. Other processes and threads get nothing. */
export const workerSettings =
  isMainThread && process.argv[1]?.endsWith('/worker/main.js') ? JSON.parse(process.argv[2]).settings : undefined;

/** `wrap(open, options)` gives the device. */
export function wrapOpenDevice(wrap) {
  const addon = createRequire(import.meta.url)(ADDON_PATH);
  const { openDevice } = addon;
  addon.openDevice = (options) => wrap(() => openDevice(options), options);
}

/** `wrap(device)` gives the methods to replace. The start-up check's CPU reference has no group, and stays. */
export function wrapDevices(wrap) {
  wrapOpenDevice((open, { tpGroup }) => {
    const device = open();
    return tpGroup ? { ...device, ...wrap(device) } : device;
  });
}
