import { readFileSync } from 'node:fs';
import { messageOf, UserError } from '../errors.js';
import { expandHome } from '../paths.js';

/** `what` names the file in an error. */
export function readUserFile(path: string, what: string): Buffer {
  try {
    return readFileSync(expandHome(path));
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    const reason = code === 'ENOENT' ? 'does not exist' : code === 'EISDIR' ? 'is a folder' : undefined;
    throw new UserError(`${what} ${path} ${reason ?? `cannot be read: ${messageOf(error)}`}`);
  }
}

/** Windows tools save UTF-16. With no byte order mark, it shows in the zero beside an ASCII character. */
function encodingOf([first, second]: Buffer): string {
  if ((first === 0xff && second === 0xfe) || (first !== 0 && second === 0)) return 'utf-16le';
  return (first === 0xfe && second === 0xff) || first === 0 ? 'utf-16be' : 'utf-8';
}

/** The text as editors save it: with or without a byte order mark, and with any kind of line end. */
export function readTextFile(path: string, what: string): string {
  const bytes = readUserFile(path, what);
  try {
    return new TextDecoder(encodingOf(bytes), { fatal: true }).decode(bytes).replace(/\r\n?/g, '\n');
  } catch {
    throw new UserError(`${what} ${path} is not text in UTF-8 or UTF-16: save it as UTF-8`);
  }
}
