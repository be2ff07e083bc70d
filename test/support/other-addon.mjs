import { realpathSync } from 'node:fs';

export const ADDON_PATH = realpathSync(new URL('../../.build/octavo.node', import.meta.url));

/** When the addon is asked for, `choose(load)` is called, and calls `load` with the path of another build. */
export function loadInPlaceOfAddon(choose) {
  const { dlopen } = process;
  process.dlopen = (module, path, ...flags) => {
    const load = (chosen) => dlopen(module, chosen, ...flags);
    return path === ADDON_PATH ? choose(load) : load(path);
  };
}
