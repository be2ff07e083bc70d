import { FLAG_GROUPS, type Flag } from './table.js';

const COLUMN = 36;

export function describeFlag([name, { kind, aliases, help }]: [string, Flag]): string {
  const usage = `  ${[name, ...aliases].map((spelling) => `--${spelling}`).join(', ')} ${kind.placeholder}`.trimEnd();
  return usage.length < COLUMN ? usage.padEnd(COLUMN) + help : `${usage}\n${' '.repeat(COLUMN)}${help}`;
}

export function serveHelp(): string {
  const groups = Object.entries(FLAG_GROUPS).map(([title, flags]) =>
    [`${title}:`, ...Object.entries(flags).map(describeFlag)].join('\n'),
  );
  return [
    'Usage: octavo serve [MODEL] [flags]',
    'MODEL is a GGUF file, any part of a split one, or their folder. Without it the demo model is served.',
    ...groups,
    "--no- turns a switch off. vLLM's other flags are accepted with a log line, or refused by name.",
  ].join('\n\n');
}
