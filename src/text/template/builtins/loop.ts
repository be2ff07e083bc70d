import { equals } from '../python/compare.js';
import { type Arguments, Callable, PythonObject, type Value } from '../python/values.js';

/** The variable `loop`. It reads ahead only when asked to, since a loop's condition may depend on its body. */
export class LoopState extends PythonObject {
  readonly type = 'LoopContext';
  private readonly items: Value[] = [];
  private index = -1;
  private lastSeen: Value | undefined;

  /** `recurse` is absent unless the loop is `recursive`. */
  constructor(
    private readonly iterator: Iterator<Value>,
    private readonly depth: number,
    private readonly recurse?: (items: Value) => string,
  ) {
    super();
  }

  /** Undefined after the last item. */
  advance(): Value | undefined {
    return this.itemAt(++this.index);
  }

  override call({ positional: [items = null] }: Arguments): Value {
    if (!this.recurse) throw new Error('only a recursive loop can be called');
    return this.recurse(items);
  }

  override attribute(name: string): Value | undefined {
    const { index } = this;
    switch (name) {
      case 'index':
        return BigInt(index + 1);
      case 'index0':
        return BigInt(index);
      case 'revindex':
        return BigInt(this.length - index);
      case 'revindex0':
        return BigInt(this.length - index - 1);
      case 'length':
        return BigInt(this.length);
      case 'depth':
        return BigInt(this.depth + 1);
      case 'depth0':
        return BigInt(this.depth);
      case 'first':
        return index === 0;
      case 'last':
        return this.itemAt(index + 1) === undefined;
      case 'previtem':
        return this.itemAt(index - 1);
      case 'nextitem':
        return this.itemAt(index + 1);
      case 'cycle':
        return new Callable(({ positional }) => this.cycle(positional));
      case 'changed':
        return new Callable(({ positional }) => this.changed([...positional]));
      default:
        return undefined;
    }
  }

  private get length(): number {
    this.itemAt(Infinity);
    return this.items.length;
  }

  private itemAt(index: number): Value | undefined {
    while (this.items.length <= index) {
      const next = this.iterator.next();
      if (next.done) break;
      this.items.push(next.value);
    }
    return this.items[index];
  }

  private cycle(values: readonly Value[]): Value {
    if (values.length === 0) throw new Error('loop.cycle needs at least one item');
    return values[this.index % values.length] as Value;
  }

  private changed(values: Value[]): boolean {
    const isSame = this.lastSeen !== undefined && equals(this.lastSeen, values);
    this.lastSeen = values;
    return !isSame;
  }
}
