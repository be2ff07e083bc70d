import { BYTE_ALPHABET } from '../../../src/text/byte-level.js';

export const toByteLevel = (bytes: Uint8Array): string => Array.from(bytes, (byte) => BYTE_ALPHABET[byte]).join('');
