// Jinja's global functions, and the two that transformers adds.
import { requireAtMost, TEMPLATE_LIMITS } from '../limits.js';
import { str } from '../python/print.js';
import {
  type Arguments,
  Callable,
  Dict,
  iterate,
  Namespace,
  PythonObject,
  Range,
  requireInteger,
  requireText,
  Undefined,
  unpack,
  type Value,
} from '../python/values.js';
import { type Builtin, taking } from './signature.js';
import { strftime } from './strftime.js';

function range(_: null, ...given: Value[]): Range {
  const bounds = given.map(requireInteger);
  const [start = 0, stop = 0, step = 1] = bounds.length === 1 ? [0, ...bounds] : bounds;
  if (step === 0) throw new Error("a range's step cannot be 0");
  const length = requireAtMost(
    Math.max(0, Math.ceil((stop - start) / step)),
    TEMPLATE_LIMITS.range,
    'items in a range',
  );
  return new Range(BigInt(start), BigInt(step), BigInt(stop), length);
}

function dict(_: null, { positional, named }: Arguments): Dict {
  const [source = [], extra] = positional;
  if (extra !== undefined) throw new Error('a dictionary takes at most one argument without a name');
  if (source instanceof Undefined) source.fail();
  const pairs =
    source instanceof Dict
      ? source.entries()
      : Array.from(iterate(source), (pair) => unpack(pair, 2) as [Value, Value]);
  return new Dict([...pairs, ...named]);
}

class Cycler extends PythonObject {
  readonly type = 'Cycler';
  private at = 0;

  constructor(private readonly items: readonly Value[]) {
    super();
    if (items.length === 0) throw new Error('a cycler needs at least one item');
  }

  override attribute(name: string): Value | undefined {
    if (name === 'current') return this.items[this.at % this.items.length];
    if (name === 'next') return new Callable(() => this.items[this.at++ % this.items.length] as Value);
    if (name !== 'reset') return undefined;
    return new Callable(() => {
      this.at = 0;
      return null;
    });
  }
}

const FUNCTIONS: Readonly<Record<string, Builtin<null>>> = {
  cycler: (_, { positional }) => new Cycler(positional),
  dict,
  joiner: taking('sep?', (_, separator = ', ') => {
    let calls = 0;
    return new Callable(() => (calls++ === 0 ? '' : separator));
  }),
  namespace: (_, args) => new Namespace(dict(null, args)),
  raise_exception: taking('message', (_, message) => {
    throw new Error(str(message));
  }),
  range: taking('start stop? step?', range),
  strftime_now: taking('format', (_, format) => strftime(requireText(format), new Date())),
};

export const GLOBALS: ReadonlyMap<string, Value> = new Map(
  Object.entries(FUNCTIONS).map(([name, body]) => [name, new Callable((args) => body(null, args))]),
);
