export type Line = Readonly<Record<string, string | number>>;

export const fixed = (value: number, digits: number = 2): string =>
  Number.isFinite(value) ? value.toFixed(digits) : '';
export const percent = (share: number): string => (Number.isFinite(share) ? `${Math.round(100 * share)}%` : '');
export const megabytes = (bytes: number): string => fixed(bytes / 1e6, bytes < 1e6 ? 3 : 1);

/** As Markdown, aligned so that it reads in a terminal too. */
export function formatTable(title: string, lines: readonly Line[]): string {
  const headings = [...new Set(lines.flatMap(Object.keys))];
  const cells = [headings, ...lines.map((line) => headings.map((heading) => String(line[heading] ?? '')))];
  const widths = headings.map((_, column) => Math.max(...cells.map((row) => row[column]?.length ?? 0)));
  const rule = widths.map((width) => '-'.repeat(width));
  const rows = cells.toSpliced(1, 0, rule);
  const padded = rows.map((row) => `| ${row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join(' | ')} |`);
  return [`### ${title}`, '', ...padded].join('\n');
}
