// This xgrammar holds a character class against single bytes, so [一-龥] would refuse 好 and allow "e". Only a negated
// class of ASCII reads whole characters. Every other class that reaches past ASCII is rewritten over UTF-8's bytes.

type Range = readonly [first: number, last: number];

const LAST_ASCII = 0x7f;
const LAST_CHARACTER = 0x10ffff;
/** The characters past ASCII, by the length of their UTF-8, less the surrogates. */
const SPANS: readonly Range[] = [
  [0x80, 0x7ff],
  [0x800, 0xd7ff],
  [0xe000, 0xffff],
  [0x10000, LAST_CHARACTER],
];
const MEMBER = String.raw`\\(?:x[\da-fA-F]{2}|u[\da-fA-F]{4}|U[\da-fA-F]{8}|.)|.`;
const MEMBERS = new RegExp(`(${MEMBER})(?:-(${MEMBER}))?`, 'gsu');
const ESCAPES: Readonly<Record<string, number>> = { 0: 0, a: 7, b: 8, t: 9, n: 10, v: 11, f: 12, r: 13, e: 27 };

function codeOf(member: string): number {
  if (!member.startsWith('\\')) return member.codePointAt(0) as number;
  if (member.length > 3) return Number.parseInt(member.slice(2), 16);
  return ESCAPES[member.slice(1)] ?? (member.codePointAt(1) as number);
}

function complement(ranges: readonly Range[]): Range[] {
  const gaps: Range[] = [];
  let next = 0;
  for (const [first, last] of ranges.toSorted(([a], [b]) => a - b)) {
    if (first > next) gaps.push([next, first - 1]);
    next = Math.max(next, last + 1);
  }
  return next > LAST_CHARACTER ? gaps : [...gaps, [next, LAST_CHARACTER]];
}

function within(ranges: readonly Range[], [low, high]: Range): Range[] {
  return ranges.map(([first, last]): Range => [Math.max(first, low), Math.min(last, high)]).filter(([a, b]) => a <= b);
}

const hex = (byte: number): string => `\\x${byte.toString(16).padStart(2, '0')}`;
const members = (ranges: readonly Range[]): string =>
  ranges.map(([first, last]) => `${hex(first)}-${hex(last)}`).join('');

/** Splits a range of one UTF-8 length until each of its bytes runs over a range of its own. */
function byteSequences([first, last]: Range): string[] {
  const [low, high] = [first, last].map((code) => [...Buffer.from(String.fromCodePoint(code))]) as [number[], number[]];
  for (let bits = 6; bits < 6 * low.length && first >> bits !== last >> bits; bits += 6) {
    const tail = (1 << bits) - 1;
    const cut = (first & tail) !== 0 ? first | tail : (last & tail) !== tail ? (last & ~tail) - 1 : undefined;
    if (cut !== undefined) return [...byteSequences([first, cut]), ...byteSequences([cut + 1, last])];
  }
  // Listed twice, since a class of one member is turned into a string, and so into a character again.
  return [low.map((byte, at) => `[${members([[byte, high[at] as number]]).repeat(2)}]`).join(' ')];
}

/** An expression that matches what the class `[...]`, as xgrammar prints one, is meant to. */
export function utf8Class(text: string): string {
  const negated = text.startsWith('[^');
  const listed = [...text.slice(negated ? 2 : 1, -1).matchAll(MEMBERS)].map(
    ([, first = '', last = first]): Range => [codeOf(first), codeOf(last)],
  );
  if (listed.every(([, last]) => last <= LAST_ASCII)) return text;
  const refused = negated ? listed : complement(listed);
  // As for ".", and much quicker to compile. It needs a member, so it always refuses NUL.
  if (refused.every(([, last]) => last <= LAST_ASCII)) return `[^${members([[0, 0], ...refused])}]`;
  const allowed = complement(refused);
  const ascii = within(allowed, [0, LAST_ASCII]);
  const wide = SPANS.flatMap((span) => within(allowed, span)).flatMap(byteSequences);
  return `(${[...(ascii.length > 0 ? [`[${members(ascii)}]`] : []), ...wide].join(' | ')})`;
}
