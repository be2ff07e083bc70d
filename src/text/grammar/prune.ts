import { EMPTY, either, type Grammar, never, partsOf, type Rule, sequenceOf } from './grammar.js';

const NO_TEXT = never('no text fits it');

/**
 * Takes out the parts that no text matches, since a model that entered one could never leave it. The result is of the
 * kind `never` if nothing is left. Rules are changed in place.
 */
export function prune(grammar: Grammar): Grammar {
  /** Until a rule is shown to match something, why it does not. */
  const unproven = new Map<Rule, Grammar>();
  for (const part of partsOf(grammar)) if (part.kind === 'rule') unproven.set(part, NO_TEXT);
  const rules = [...unproven.keys()];

  function pruned(part: Grammar): Grammar {
    if (part.kind === 'rule') return unproven.get(part) ?? part;
    if (part.kind === 'characters') return part.ranges.length > 0 ? part : NO_TEXT;
    if (part.kind === 'repeat') {
      const item = pruned(part.item);
      if (part.max === 0) return EMPTY;
      return item.kind !== 'never' ? { ...part, item } : part.min === 0 ? EMPTY : item;
    }
    if (!('items' in part)) return part;
    const items = part.items.map(pruned);
    const dead = items.filter(({ kind }) => kind === 'never');
    const cause = dead.find((item) => item !== NO_TEXT) ?? NO_TEXT;
    if (part.kind === 'either')
      return dead.length < items.length ? either(items.filter(({ kind }) => kind !== 'never')) : cause;
    if (dead.length > 0) return cause;
    return part.kind === 'sequence' ? sequenceOf(items) : { ...part, items };
  }

  for (let before = -1; unproven.size !== before; ) {
    before = unproven.size;
    for (const rule of unproven.keys()) {
      const item = pruned(rule.item);
      if (item.kind === 'never') unproven.set(rule, item);
      else unproven.delete(rule);
    }
  }
  for (const rule of rules) if (!unproven.has(rule)) rule.item = pruned(rule.item);
  return pruned(grammar);
}
