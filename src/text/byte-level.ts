// Byte-level BPE spells each byte as a visible character: itself where it is one, else the next free one from U+0100.
const isVisible = (byte: number): boolean => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);

let free = 256;
/** By byte. */
export const BYTE_ALPHABET: readonly string[] = Array.from({ length: 256 }, (_, byte) =>
  String.fromCharCode(isVisible(byte) ? byte : free++),
);
const BYTES: ReadonlyMap<string, number> = new Map(BYTE_ALPHABET.map((character, byte) => [character, byte]));

/** A character outside the alphabet stands for its own UTF-8. */
export function fromByteLevel(spelling: string): Uint8Array {
  const bytes: number[] = [];
  for (const character of spelling) {
    const byte = BYTES.get(character);
    if (byte === undefined) bytes.push(...Buffer.from(character));
    else bytes.push(byte);
  }
  return new Uint8Array(bytes);
}
