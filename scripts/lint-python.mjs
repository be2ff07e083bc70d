// Lints every Python source with Ruff, and needs no Python to do it.
import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { PositionEncoding, Workspace } from '@astral-sh/ruff-wasm-nodejs';

const settings = { 'target-version': 'py311', lint: { select: ['E4', 'E7', 'E9', 'F', 'B', 'UP', 'ANN'] } };
const ruff = new Workspace(settings, PositionEncoding.Utf16);
const listing = ['ls-files', '--cached', '--others', '--exclude-standard', '*.py'];

for (const file of execFileSync('git', listing, { encoding: 'utf8' }).split('\n').filter(existsSync)) {
  for (const { code, message, start_location: start } of ruff.check(readFileSync(file, 'utf8'))) {
    console.error(`${file}:${start.row}:${start.column}: ${code} ${message}`);
    process.exitCode = 1;
  }
}
