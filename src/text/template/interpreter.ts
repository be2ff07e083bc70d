// @huggingface/jinja evaluates over values of its own and has no way to reach JavaScript's, so a template cannot touch
// the host. This adds what real templates need from Python, and a deadline.
import { Environment, Interpreter, Template } from '@huggingface/jinja';
import { parseJson } from '../json/parse.js';
import { type ExactJson, ExactNumber, exactAt, type JsonObject, keysOf, toExact } from '../json/spelling.js';
import { writeExact } from '../json/write.js';

export const TEMPLATE_LIMITS = { seconds: 20, range: 100_000 } as const;

/** The library's values and nodes, as far as they are used here; it does not export their classes. */
interface Value {
  readonly type: string;
  value: unknown;
}
interface Node {
  readonly type: string;
  readonly value?: unknown;
  readonly operand?: Node;
  readonly filter?: Node;
  readonly callee?: Node;
  readonly args?: readonly Node[];
  readonly key?: Node;
  readonly object?: Node;
  readonly property?: Node;
  readonly computed?: boolean;
}
interface Scope {
  set(name: string, value: unknown): Value;
  setVariable(name: string, value: Value): void;
}
interface Evaluator {
  run(program: unknown): Value;
  evaluate(node: Node | undefined, scope: Scope): Value;
}
const newScope = (): Scope => new Environment() as Scope;
const LibraryInterpreter = Interpreter as unknown as new (scope: Scope) => Evaluator;

type ValueClass = new (value: unknown) => Value;
const classOf = (sample: unknown): ValueClass => newScope().set('sample', sample).constructor as ValueClass;
const StringValue = classOf('');
const BooleanValue = classOf(true);
const NullValue = classOf(null);
const IntegerValue = classOf(0);
const FloatValue = classOf(0.5);
const ArrayValue = classOf([]);
const ObjectValue = classOf({});
const FunctionValue = classOf(() => null);

const WRITTEN_NUMBERS = new WeakMap<Value, ExactNumber>();

function toValue(json: ExactJson): Value {
  if (typeof json === 'string') return new StringValue(json);
  if (typeof json === 'boolean') return new BooleanValue(json);
  if (json === null) return new NullValue(null);
  if (Array.isArray(json)) return new ArrayValue(json.map(toValue));
  if (json instanceof Map) return new ObjectValue(new Map([...json].map(([key, item]) => [key, toValue(item)])));
  const value = new (json.isFloat ? FloatValue : IntegerValue)(Number(json.text));
  WRITTEN_NUMBERS.set(value, json);
  return value;
}

function fromValue(wrapped: Value): ExactJson {
  const { value } = wrapped;
  if (Array.isArray(value)) return value.map(fromValue);
  if (value instanceof Map) return new Map([...value].map(([key, item]) => [key, fromValue(item)]));
  if (typeof value !== 'number') return toExact(value);
  const text = wrapped instanceof FloatValue ? value.toExponential() : String(value);
  return WRITTEN_NUMBERS.get(wrapped) ?? new ExactNumber(text);
}

function toJson(operand: Value, options: ReadonlyMap<unknown, ExactJson>): Value {
  const indent = options.get('indent');
  const separators = options.get('separators');
  const text = writeExact(fromValue(operand), {
    indent: indent instanceof ExactNumber ? ' '.repeat(Number(indent.text)) : undefined,
    separators: Array.isArray(separators) ? [String(separators[0]), String(separators[1])] : undefined,
    sortKeys: options.get('sort_keys') === true,
    ensureAscii: options.get('ensure_ascii') === true,
  });
  return new StringValue(text);
}

const LIST_METHODS: ReadonlyMap<unknown, (items: Value[], argument: Value | undefined) => Value | undefined> = new Map([
  ['append', (items: Value[], item: Value | undefined) => void (item && items.push(item))],
  ['pop', (items: Value[], index: Value | undefined) => items.splice(Number(index?.value ?? -1), 1)[0]],
]);

function range(...bounds: number[]): number[] {
  const [start = 0, stop = 0, step = 1] = bounds.length === 1 ? [0, ...bounds] : bounds;
  const length = Math.max(0, Math.ceil((stop - start) / step));
  if (!(length <= TEMPLATE_LIMITS.range)) throw new Error(`range() passes the limit of ${TEMPLATE_LIMITS.range} items`);
  return Array.from({ length }, (_, index) => start + index * step);
}

const CLOCK = new Template('{{ strftime_now(format) }}');
const GLOBALS: JsonObject = {
  true: true,
  True: true,
  false: false,
  False: false,
  none: null,
  None: null,
  range,
  strftime_now: (format: string): string => CLOCK.render({ format }),
  raise_exception: (message: unknown): never => {
    throw new Error(String(message));
  },
};

class ChatInterpreter extends LibraryInterpreter {
  private readonly deadline: number = performance.now() + 1000 * TEMPLATE_LIMITS.seconds;
  private steps = 0;

  override evaluate(node: Node | undefined, scope: Scope): Value {
    if (++this.steps % 1024 === 0 && performance.now() > this.deadline) {
      throw new Error(`it passes the limit of ${TEMPLATE_LIMITS.seconds} seconds`);
    }
    if (node?.type === 'FilterExpression') return this.pythonFilter(node, scope) ?? super.evaluate(node, scope);
    if (node?.type === 'MemberExpression') return this.listMethod(node, scope) ?? super.evaluate(node, scope);
    return super.evaluate(node, scope);
  }

  private pythonFilter({ operand, filter }: Node, scope: Scope): Value | undefined {
    const name = (filter?.callee ?? filter)?.value;
    if (name === 'from_json') return toValue(toExact(parseJson(String(this.evaluate(operand, scope).value))));
    if (name !== 'tojson') return undefined;
    const named = (filter?.args ?? []).filter(({ key }) => key);
    const options = named.map(
      ({ key, value }) => [key?.value, fromValue(this.evaluate(value as Node, scope))] as const,
    );
    return toJson(this.evaluate(operand, scope), new Map(options));
  }

  private listMethod({ object, property, computed }: Node, scope: Scope): Value | undefined {
    const method = computed ? undefined : LIST_METHODS.get(property?.value);
    const items = method && this.evaluate(object, scope).value;
    if (!method || !Array.isArray(items)) return undefined;
    return new FunctionValue(([argument]: Value[]) => method(items, argument) ?? new NullValue(null));
  }
}

export type Renderer = (variables: JsonObject) => string;

/** Throws if the source does not parse. */
export function compileTemplate(source: string): Renderer {
  // Jinja reads every kind of line end as a newline.
  const { parsed } = new Template(source.replace(/\r\n?/g, '\n'));
  return (variables) => {
    const scope = newScope();
    for (const name of keysOf(variables)) {
      if (!Object.hasOwn(GLOBALS, name)) scope.setVariable(name, toValue(exactAt(variables, name)));
    }
    for (const [name, value] of Object.entries(GLOBALS)) scope.set(name, value);
    return String(new ChatInterpreter(scope).run(parsed).value);
  };
}
