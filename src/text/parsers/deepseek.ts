// The markers hold U+FF5C and U+2581, not ASCII bars and underscores.
import { type KeyedLayout, sequence } from '../grammar/grammar.js';
import { readJsonCall, readName } from './json-arguments.js';
import { type ArgumentHead, type KeyedMarkers, readKeyedCall } from './keyed-arguments.js';
import type { Reading, Scanner } from './scanner.js';
import type { CallWriter, ToolFormat } from './types.js';

const SEPARATOR = '<｜tool▁sep｜>';
const CALL_END = '<｜tool▁call▁end｜>';
const FENCE = '```';
const V3_MARKERS = {
  section: { begin: ['<｜tool▁calls▁begin｜>'], end: ['<｜tool▁calls▁end｜>'] },
  callBegin: '<｜tool▁call▁begin｜>',
  callEnd: CALL_END,
  innerMarkers: [SEPARATOR],
  gap: '',
} as const;

export const deepseekV3: ToolFormat = {
  ...V3_MARKERS,
  example: `function${SEPARATOR}NAME\n${FENCE}json\n{"KEY": "VALUE"}\n${FENCE}${CALL_END}`,
  *readCall(scanner, call) {
    yield* readName(scanner);
    if (!(yield* scanner.take([SEPARATOR]))) return;
    const name = yield* readName(scanner);
    if (yield* scanner.take([FENCE])) yield* scanner.take(['json']);
    yield* readJsonCall(scanner, call, { name }, [FENCE, CALL_END]);
  },
  callGrammar: (name, values) =>
    sequence(`function${SEPARATOR}${name}\n${FENCE}json\n`, values, `\n${FENCE}${CALL_END}`),
};

export const deepseekV31: ToolFormat = {
  ...V3_MARKERS,
  example: `NAME${SEPARATOR}{"KEY": "VALUE"}${CALL_END}`,
  *readCall(scanner, call) {
    const name = yield* readName(scanner);
    if (yield* scanner.take([SEPARATOR])) yield* readJsonCall(scanner, call, { name }, [CALL_END]);
  },
  callGrammar: (name, values) => sequence(name + SEPARATOR, values, CALL_END),
};

const DSML: KeyedMarkers = {
  argumentBegin: '<｜DSML｜parameter name="',
  valueEnd: '</｜DSML｜parameter>',
};
const DSML_CALL_END = '</｜DSML｜invoke>';
const stringAttribute = (isString: boolean): string => `string="${isString}">`;
const DSML_LAYOUT: KeyedLayout = {
  keyBegin: sequence(DSML.argumentBegin),
  keyEnd: '" ',
  stringBegin: sequence(stringAttribute(true)),
  jsonBegin: sequence(stringAttribute(false)),
  valueEnd: DSML.valueEnd,
  tail: sequence('\n'),
};

function* readAttribute(scanner: Scanner): Reading<string | undefined> {
  const text = yield* scanner.textUpTo(['"', '\n']);
  return (yield* scanner.take(['"'])) ? text : undefined;
}

function* readDsmlHead(scanner: Scanner, call: CallWriter): Reading<ArgumentHead | undefined> {
  const key = yield* readAttribute(scanner);
  const kind = yield* scanner.take([stringAttribute(true), stringAttribute(false), '>']);
  if (key === undefined || kind === undefined) return undefined;
  const head = { key, gap: '\n', isWhole: kind !== '>' };
  if (!head.isWhole) return { ...head, types: call.typesOf(key) };
  return {
    ...head,
    types: kind === stringAttribute(true) ? ['string'] : ['number', 'boolean', 'null', 'array', 'object'],
  };
}

export const deepseekV32: ToolFormat = {
  section: { begin: ['<｜DSML｜function_calls>'], end: ['</｜DSML｜function_calls>'] },
  callBegin: '<｜DSML｜invoke name="',
  callEnd: DSML_CALL_END,
  innerMarkers: Object.values(DSML),
  gap: '\n',
  example: `NAME">\n${DSML.argumentBegin}KEY" ${stringAttribute(true)}VALUE${DSML.valueEnd}\n${DSML_CALL_END}`,
  *readCall(scanner, call) {
    const name = yield* readAttribute(scanner);
    if (name === undefined || !(yield* scanner.take(['>']))) return;
    yield* readKeyedCall(scanner, call, name, DSML, () => readDsmlHead(scanner, call));
  },
  callGrammar: (name, values) => sequence(`${name}">\n`, { ...values, layout: DSML_LAYOUT }, DSML_CALL_END),
};
