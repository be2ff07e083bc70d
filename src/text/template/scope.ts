import { Namespace, Undefined, unpack, type Value } from './python/values.js';
import type { Target } from './syntax/nodes.js';

/** Variables. What is set in an inner scope, such as one round of a loop, is gone at its end. */
export class Scope {
  constructor(
    private readonly outer?: Scope,
    private readonly variables: Map<string, Value> = new Map(),
  ) {}

  get(name: string): Value {
    const value = this.variables.get(name);
    if (value !== undefined) return value;
    return this.outer ? this.outer.get(name) : new Undefined(`${name} is undefined`);
  }

  set(name: string, value: Value): void {
    this.variables.set(name, value);
  }

  assign(target: Target, value: Value): void {
    if (Array.isArray(target)) {
      for (const [at, item] of unpack(value, target.length).entries()) this.assign(target[at] as Target, item);
    } else if (target.attribute === undefined) this.set(target.name, value);
    else {
      const holder = this.get(target.name);
      if (!(holder instanceof Namespace)) throw new Error(`${target.name} is no namespace, so it cannot be set`);
      holder.attributes.set(target.attribute, value);
    }
  }
}
