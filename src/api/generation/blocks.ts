import type { Part } from '../../text/parsers/types.js';

/** A stretch of reasoning or of content, or one call: a content block in Messages, an output item in Responses. */
export interface Block {
  readonly index: number;
  readonly kind: 'reasoning' | 'content' | 'call';
  readonly call?: { readonly id: string; readonly name: string } | undefined;
  /** For a call, its arguments. */
  text: string;
  /** `cut`: the reply ended inside it. */
  state: 'open' | 'whole' | 'cut';
}

export interface BlockListener {
  opened(block: Block): void;
  grew(block: Block, text: string): void;
  closed(block: Block): void;
}

/** Gathers one choice's parts into blocks, of which one is open at a time. */
export class Blocks {
  readonly all: Block[] = [];

  constructor(private readonly listener?: BlockListener) {}

  add(parts: readonly Part[]): void {
    for (const part of parts) {
      if (part.type === 'call') this.open('call', { id: part.id, name: part.name });
      else if (part.type === 'callEnd') this.close('whole');
      else {
        const kind = part.type === 'arguments' ? 'call' : part.type;
        const block = this.current?.kind === kind ? this.current : this.open(kind);
        block.text += part.text;
        this.listener?.grew(block, part.text);
      }
    }
  }

  /** A call is whole only once its own end has come. */
  end(cutOff: boolean): void {
    this.close(cutOff || this.current?.call ? 'cut' : 'whole');
  }

  private get current(): Block | undefined {
    const last = this.all.at(-1);
    return last?.state === 'open' ? last : undefined;
  }

  private open(kind: Block['kind'], call?: Block['call']): Block {
    this.end(false);
    const block: Block = { index: this.all.length, kind, call, text: '', state: 'open' };
    this.all.push(block);
    this.listener?.opened(block);
    return block;
  }

  private close(state: Block['state']): void {
    const block = this.current;
    if (!block) return;
    block.state = state;
    this.listener?.closed(block);
  }
}
