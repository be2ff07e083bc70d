import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { UserError } from '../errors.js';
import { packagePath } from '../package-root.js';
import type { Addon } from './types.js';

let addon: Addon | undefined;

export function loadAddon(): Addon {
  if (addon) return addon;
  const path = packagePath('.build/octavo.node');
  if (!existsSync(path))
    throw new UserError(`the native addon is not built: run "npm run install" in ${packagePath('')}`);
  addon = createRequire(import.meta.url)(path) as Addon;
  return addon;
}
