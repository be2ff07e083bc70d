// What a router makes of the cache's events. It throws at one that a router could not use.
import { type KvEvent, MEDIA, type Medium } from '../../../src/engine/scheduler/kv-events.js';

export class Follower {
  /** By medium and block: the tokens from the sequence's start to the block's end. */
  private readonly held = new Map(MEDIA.map((medium) => [medium, new Map<string, string>()]));

  apply(event: KvEvent): void {
    if (event.type === 'cleared') {
      for (const blocks of this.held.values()) blocks.clear();
      return;
    }
    const blocks = this.held.get(event.medium) as Map<string, string>;
    if (event.type === 'removed') {
      if (!event.blocks.every((block) => blocks.delete(block))) throw new Error('a block left that had not come');
      return;
    }
    let prefix = event.parent === undefined ? '' : blocks.get(event.parent);
    if (prefix === undefined) throw new Error('a block came before its parent');
    for (const [at, block] of event.blocks.entries()) {
      if (blocks.has(block)) throw new Error('a block came twice');
      prefix += `${event.tokens[at]?.join()},`;
      blocks.set(block, prefix);
    }
  }

  blocksIn(medium: Medium): string[] {
    return [...(this.held.get(medium)?.keys() ?? [])];
  }

  /** How many of a prompt's first tokens it expects to find there. */
  tokensIn(medium: Medium, prompt: readonly number[], blockSize: number): number {
    const prefixes = new Set(this.held.get(medium)?.values());
    let end = 0;
    while (end + blockSize <= prompt.length && prefixes.has(`${prompt.slice(0, end + blockSize).join()},`))
      end += blockSize;
    return end;
  }
}
