import { randomBytes } from 'node:crypto';
import { type JsonType, typesOfProperty } from '../json/schema.js';
import { closersOf, openersOf, TOOL_FORMATS } from './formats.js';
import type { CallShape } from './shape.js';
import type { CallWriter, Part } from './types.js';

/** Turns one call into parts. */
export class PartWriter implements CallWriter {
  readonly enders: readonly string[];
  readonly isWellFormed: boolean;
  /** Absent until the call opens. */
  name: string | undefined;

  /** `mayEndInValue` says whether a call is whole although the text has ended inside a value. */
  constructor(
    private readonly shape: CallShape,
    private readonly emit: (part: Part) => void = () => {},
    private readonly mayEndInValue: () => boolean = () => false,
  ) {
    const format = TOOL_FORMATS[shape.format];
    this.enders = [...closersOf(format), ...openersOf(format)];
    this.isWellFormed = shape.areWellFormed ?? false;
  }

  open(name: string, id = `call_${randomBytes(12).toString('hex')}`): void {
    this.name = name;
    this.emit({ type: 'call', id, name });
  }

  readonly write = (text: string): void => this.emit({ type: 'arguments', text });

  close(isWhole: boolean): void {
    if (isWhole || this.mayEndInValue()) this.emit({ type: 'callEnd' });
  }

  typesOf(parameter: string): readonly JsonType[] {
    const types = this.shape.types.get(this.name ?? '');
    return types ? typesOfProperty(types, parameter) : [];
  }

  isTool(name: string): boolean {
    return this.shape.types.has(name);
  }
}
