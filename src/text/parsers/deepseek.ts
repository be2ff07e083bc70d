// The markers hold U+FF5C and U+2581, not ASCII bars and underscores.
import { sequence } from '../grammar/grammar.js';
import { argumentsGrammar, readJsonCall, readName } from './json-arguments.js';
import { type ArgumentHead, type KeyedMarkers, keyedGrammar, readKeyedCall } from './keyed-arguments.js';
import type { Reading, Scanner } from './scanner.js';
import type { ToolFormat } from './types.js';

const SEPARATOR = '<｜tool▁sep｜>';
const CALL_END = '<｜tool▁call▁end｜>';
const FENCE = '```';
const V3_MARKERS = {
  section: { begin: ['<｜tool▁calls▁begin｜>'], end: ['<｜tool▁calls▁end｜>'] },
  callBegin: '<｜tool▁call▁begin｜>',
  innerMarkers: [SEPARATOR, CALL_END],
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
  callGrammar: (tool) =>
    sequence(`function${SEPARATOR}${tool.name}\n${FENCE}json\n`, argumentsGrammar(tool), `\n${FENCE}${CALL_END}`),
};

export const deepseekV31: ToolFormat = {
  ...V3_MARKERS,
  example: `NAME${SEPARATOR}{"KEY": "VALUE"}${CALL_END}`,
  *readCall(scanner, call) {
    const name = yield* readName(scanner);
    if (yield* scanner.take([SEPARATOR])) yield* readJsonCall(scanner, call, { name }, [CALL_END]);
  },
  callGrammar: (tool) => sequence(tool.name + SEPARATOR, argumentsGrammar(tool), CALL_END),
};

const DSML: KeyedMarkers = {
  argumentBegin: '<｜DSML｜parameter name="',
  valueEnd: '</｜DSML｜parameter>',
  callEnd: '</｜DSML｜invoke>',
};
const stringAttribute = (isString: boolean): string => `string="${isString}">`;

function* readAttribute(scanner: Scanner): Reading<string | undefined> {
  const text = yield* scanner.textUpTo(['"', '\n']);
  return (yield* scanner.take(['"'])) ? text : undefined;
}

function* readDsmlHead(scanner: Scanner): Reading<ArgumentHead | undefined> {
  const key = yield* readAttribute(scanner);
  const kind = yield* scanner.take([stringAttribute(true), stringAttribute(false)]);
  if (key === undefined || kind === undefined) return undefined;
  return { key, types: kind === stringAttribute(true) ? ['string'] : ['number', 'boolean', 'null', 'array', 'object'] };
}

export const deepseekV32: ToolFormat = {
  section: { begin: ['<｜DSML｜function_calls>'], end: ['</｜DSML｜function_calls>'] },
  callBegin: '<｜DSML｜invoke name="',
  innerMarkers: Object.values(DSML),
  gap: '\n',
  example: `NAME">\n${DSML.argumentBegin}KEY" ${stringAttribute(true)}VALUE${DSML.valueEnd}\n${DSML.callEnd}`,
  *readCall(scanner, call) {
    const name = yield* readAttribute(scanner);
    if (name === undefined || !(yield* scanner.take(['>']))) return;
    yield* readKeyedCall(scanner, call, name, DSML, () => readDsmlHead(scanner));
  },
  callGrammar: (tool) =>
    sequence(
      `${tool.name}">\n`,
      keyedGrammar(
        tool,
        DSML.valueEnd,
        (key, isString) => sequence(`${DSML.argumentBegin}${key}" ${stringAttribute(isString)}`),
        sequence('\n'),
      ),
      DSML.callEnd,
    ),
};
