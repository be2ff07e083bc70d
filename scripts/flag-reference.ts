// The text of docs/flags.md, from the commands' own tables.
import { COMMANDS } from '../src/cli/commands.js';
import { FOREIGN_FLAGS, type ForeignFlag } from '../src/cli/flags/foreign.js';
import { type Command, spellingsOf } from '../src/cli/flags/help.js';
import type { Flag } from '../src/flags/flag.js';
import type { Kind } from '../src/flags/kinds.js';

const code = (text: string): string => `\`${text}\``;
const namesOf = (name: string, flag: Flag): string => spellingsOf(name, flag).map(code).join(', ');

function table(head: readonly string[], rows: readonly (readonly string[])[]): string {
  const line = (cells: readonly string[]): string =>
    `| ${cells.map((cell) => cell.replaceAll('|', '\\|')).join(' | ')} |`;
  return [head, head.map(() => '---'), ...rows].map(line).join('\n');
}

function valuesOf({ shape, placeholder, expected, synonyms }: Kind<unknown>): string {
  if (shape === 'switch') return 'a switch';
  if (!synonyms) return shape === 'words' || expected === 'text' ? code(placeholder) : expected;
  const described = placeholder.split('|').map((name) => {
    const others = Object.keys(synonyms).filter((other) => synonyms[other] === name);
    return code(name) + (others.length > 0 ? ` (${others.map(code).join(', ')})` : '');
  });
  return described.join(', ');
}

function flagRow([name, flag]: [string, Flag]): string[] {
  const isLiteral = flag.default !== undefined && flag.kind.shape !== 'switch';
  return [namesOf(name, flag), valuesOf(flag.kind), isLiteral ? code(flag.shownDefault) : flag.shownDefault, flag.help];
}

function commandSection([name, { usage, about, groups }]: [string, Command]): string[] {
  const tables = Object.entries(groups).flatMap(([title, flags], _, all) => [
    ...(all.length > 1 ? [`### ${title}`] : []),
    table(['Flag', 'Values', 'Default', 'Meaning'], Object.entries(flags).map(flagRow)),
  ]);
  return [
    `## octavo ${name}`,
    ['```', ...usage.map((form) => `octavo ${name} ${form}`), '```'].join('\n'),
    about,
    ...tables,
  ];
}

/** One row for the flags that `describe` says the same of. */
function foreignRows(describe: (flag: ForeignFlag) => string[] | undefined): string[][] {
  const rows = new Map<string, string[]>();
  for (const [name, flag] of Object.entries(FOREIGN_FLAGS)) {
    const cells = describe(flag);
    if (!cells) continue;
    const earlier = rows.get(cells.join())?.slice(0, 1) ?? [];
    rows.set(cells.join(), [[...earlier, namesOf(name, flag)].join(', '), ...cells]);
  }
  return [...rows.values()];
}

const SPELLINGS = [
  ['A value after a space or `=`', '`--port 8001`, `--port=8001`'],
  ['Underscores, one dash, or any unique prefix', '`--max_model_len`, `-tp 8`, `--tensor-parallel 8`'],
  ['`no-` before a switch', '`--no-enable-prefix-caching`'],
  ['JSON, whole or by dotted key', '`--default-chat-template-kwargs.enable_thinking false`'],
  ['Lists, as words or JSON', '`--served-model-name a b`, `--allowed-origins \'["https://a.example"]\'`'],
  ['Sizes: a small letter is a power of 1000, a capital one of 1024', '`25.6k`, `128K`, `20GiB`, `20GB`'],
];

export function flagReference(): string {
  const blocks = [
    '<!-- Written by "npm run docs:flags". Edit the flags\' entries in src/, not this page. -->',
    '# Flags',
    "`octavo COMMAND --help` prints the same. A line's problems are reported together: a misspelt flag or config key with a suggestion, and a flag of SGLang or llama-server with Octavo's own, followed by the line as Octavo would take it.",
    '## Spellings',
    table(['Form', 'Example'], SPELLINGS),
    '## Config files',
    "`--config FILE` reads YAML or JSON whose keys are flags' names. The command line beats the file. The file may be UTF-8, or UTF-16 with a byte order mark, with any line ends. Relative paths in it are relative to the working directory. [configs/glm-5-8x-rtx-pro-6000.yaml](../configs/glm-5-8x-rtx-pro-6000.yaml) is an example.",
    ...Object.entries(COMMANDS).flatMap(commandSection),
    "## vLLM's flags with no effect",
    'Each is accepted, with one log line.',
    table(
      ['Flags', 'Why'],
      foreignRows(({ harmless, help }) => (harmless ? undefined : [help])),
    ),
    "## vLLM's flags that are refused",
    'With any other value the server does not start, and names the flag.',
    table(
      ['Flags', 'Accepted values', 'Why'],
      foreignRows(({ harmless, help }) => harmless && [harmless.map(code).join(', ') || 'none', help]),
    ),
  ];
  return `${blocks.join('\n\n')}\n`;
}
