// Some clients hand back only an opaque field of the reasoning. It carries the text, since the server keeps nothing.
const PREFIX = 'octavo:';

export const packReasoning = (text: string): string => PREFIX + Buffer.from(text).toString('base64');

/** Absent for what another server made. */
export const unpackReasoning = (packed: string | undefined): string | undefined =>
  packed?.startsWith(PREFIX) ? Buffer.from(packed.slice(PREFIX.length), 'base64').toString() : undefined;
