const DAY_MS = 86_400_000;

const COMPOSITES: Readonly<Record<string, string>> = {
  c: '%a %b %e %H:%M:%S %Y',
  D: '%m/%d/%y',
  F: '%Y-%m-%d',
  R: '%H:%M',
  T: '%H:%M:%S',
  x: '%m/%d/%y',
  X: '%H:%M:%S',
};

/** In local time and the C locale. As for Python's `datetime.now()`, there is no time zone to print. */
export function strftime(format: string, date: Date): string {
  const [year, month, day, hours] = [date.getFullYear(), date.getMonth(), date.getDate(), date.getHours()];
  const numbers: Readonly<Record<string, readonly [value: number, width: number, fill?: string]>> = {
    d: [day, 2],
    e: [day, 2, ' '],
    f: [1000 * date.getMilliseconds(), 6],
    H: [hours, 2],
    I: [hours % 12 || 12, 2],
    j: [(Date.UTC(year, month, day) - Date.UTC(year, 0, 0)) / DAY_MS, 3],
    m: [month + 1, 2],
    M: [date.getMinutes(), 2],
    S: [date.getSeconds(), 2],
    u: [date.getDay() || 7, 1],
    w: [date.getDay(), 1],
    y: [year % 100, 2],
    Y: [year, 4],
  };
  const names: Readonly<Record<string, Intl.DateTimeFormatOptions>> = {
    a: { weekday: 'short' },
    A: { weekday: 'long' },
    b: { month: 'short' },
    B: { month: 'long' },
  };
  const texts: Readonly<Record<string, string>> = {
    p: hours < 12 ? 'AM' : 'PM',
    z: '',
    Z: '',
    n: '\n',
    t: '\t',
    '%': '%',
  };
  return format.replace(/%(-?)(.)/g, (whole, unpadded: string, code: string) => {
    const [number, name, composite] = [numbers[code], names[code], COMPOSITES[code]];
    if (number) return String(number[0]).padStart(unpadded ? 0 : number[1], number[2] ?? '0');
    if (name) return date.toLocaleString('en-US', name);
    if (composite) return strftime(composite, date);
    if (texts[code] === undefined) throw new Error(`strftime_now does not support ${whole}`);
    return texts[code];
  });
}
