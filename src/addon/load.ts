import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { UserError } from '../errors.js';
import { packagePath } from '../package-root.js';
import type { Addon } from './types.js';

export const ADDON_PATH = packagePath('.build/octavo.node');

let addon: Addon | undefined;

export function loadAddon(): Addon {
  if (addon) return addon;
  if (!existsSync(ADDON_PATH))
    throw new UserError(`the native addon is not built: run "npm run install" in ${packagePath('')}`);
  addon = createRequire(import.meta.url)(ADDON_PATH) as Addon;
  return addon;
}
