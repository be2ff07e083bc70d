import { readFileSync } from 'node:fs';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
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

/** Decoded as the Encoding Standard says: UTF-8, or what a byte order mark names. Lines end in `\n`. */
export function readTextFile(path: string, what: string): string {
  const text = legacyHookDecode(readUserFile(path, what)).replace(/\r\n?/g, '\n');
  // Bytes in any other encoding come out as these, and must not reach a prompt.
  const line = text.split('\n').findIndex((each) => each.includes('\ufffd') || each.includes('\0')) + 1;
  if (line > 0) throw new UserError(`${what} ${path} has bytes that are not text on line ${line}: save it as UTF-8`);
  return text;
}
