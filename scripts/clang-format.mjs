// Checks the format of every C++ and CUDA source, or with --write mends it.
import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { format } from '@wasm-fmt/clang-format';
import { parse } from 'yaml';

const write = process.argv.includes('--write');
const style = JSON.stringify(parse(readFileSync('.clang-format', 'utf8')));
const listing = ['ls-files', '--cached', '--others', '--exclude-standard', '*.cc', '*.h', '*.cu', '*.cuh'];
const files = execFileSync('git', listing, { encoding: 'utf8' }).split('\n').filter(existsSync);

for (const file of files) {
  const source = readFileSync(file, 'utf8');
  const formatted = format(source, file, style);
  if (formatted === source) continue;
  if (write) writeFileSync(file, formatted);
  else {
    console.error(`${file} is not formatted: run npm run format`);
    process.exitCode = 1;
  }
}
