import { fileURLToPath } from 'node:url';

/** The absolute path of a file of the package. This module is one folder below the root, in `src` and in `dist`. */
export function packagePath(relative: string): string {
  return fileURLToPath(new URL(`../${relative}`, import.meta.url));
}
