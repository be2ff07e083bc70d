import { existsSync, lstatSync, readdirSync, statSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { UserError } from '../errors.js';

const PART_NAME = /^(.*)-(\d{5})-of-(\d{5})(\.gguf)$/is;

/** Every part's path, going by the name of one. Links are not followed: a hub cache's siblings lie beside the link. */
export function siblingsOf(path: string): string[] {
  const [, stem, , count, ending] = PART_NAME.exec(path) ?? [];
  if (count === undefined || Number(count) === 0) return [path];
  const partPath = (index: number): string => `${stem}-${String(index + 1).padStart(5, '0')}-of-${count}${ending}`;
  return Array.from({ length: Number(count) }, (_, index) => partPath(index));
}

/** A side file holds a draft (MTP) block or an image encoder, and no trunk. */
export const isSideFile = (path: string): boolean => /^(mtp-|mmproj)/i.test(basename(path));

function sharedLength(a: string, b: string): number {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return length;
}

/** Among `paths`, the first part of each `mtp-*.gguf` beside the model. The one most like it in name comes first. */
export function draftFilesAmong(paths: readonly string[], model: string): string[] {
  const beside = paths.filter((path) => dirname(path) === dirname(model) && /^mtp-.*\.gguf$/is.test(basename(path)));
  const likeness = (path: string): number => sharedLength(basename(path).slice('mtp-'.length), basename(model));
  const firstParts = new Set(beside.map((path) => siblingsOf(path)[0] as string));
  return [...firstParts].sort().sort((a, b) => likeness(b) - likeness(a));
}

export function draftFilesBeside(model: string): string[] {
  const folder = dirname(model);
  try {
    const paths = readdirSync(folder).map((name) => join(folder, name));
    return draftFilesAmong(paths, join(folder, basename(model)));
  } catch (error) {
    // A folder may let its files be read, and not be listed.
    if ((error as NodeJS.ErrnoException).code === 'EACCES') return [];
    throw error;
  }
}

function modelIn(folder: string): string {
  // A dot file is a copy's leftover, such as macOS's "._name".
  const names = readdirSync(folder).filter(
    (name) => /\.gguf$/i.test(name) && !name.startsWith('.') && !isSideFile(name),
  );
  const models = [...new Set(names.map((name) => siblingsOf(name)[0] ?? name))].sort();
  const [only, second] = models;
  if (only === undefined) throw new UserError(`the folder ${folder} holds no .gguf file of a model`);
  if (second !== undefined) {
    throw new UserError(`the folder ${folder} holds several models, so name one: ${models.join(', ')}`);
  }
  return join(folder, only);
}

function describeAbsence(path: string): string {
  return lstatSync(path, { throwIfNoEntry: false }) ? `${path} is a link to nothing` : `${path} does not exist`;
}

/** The files of the model at `path`, which is a whole file, any part, or the folder that holds them. */
export function locateParts(path: string): string[] {
  if (!existsSync(path)) throw new UserError(describeAbsence(path));
  const paths = siblingsOf(statSync(path).isDirectory() ? modelIn(path) : path);
  const missing = paths.filter((part) => !existsSync(part));
  const [first] = missing;
  if (first !== undefined) {
    const more = missing.length > 1 ? `, and ${missing.length - 1} more are missing` : '';
    throw new UserError(
      `part ${paths.indexOf(first) + 1} of ${paths.length} is missing: ${describeAbsence(first)}${more}`,
    );
  }
  const odd = paths.find((part) => !statSync(part).isFile());
  if (odd !== undefined) throw new UserError(`${odd} is not a regular file`);
  return paths;
}
