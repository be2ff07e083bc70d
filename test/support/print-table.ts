import { formatTable, type Line } from '../../src/bench/table.js';

export function printTable(title: string, lines: readonly Line[]): void {
  console.log(`\n${formatTable(title, lines)}`);
}
