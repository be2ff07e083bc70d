// From an expression to its value.
import { applyFilter } from './builtins/filters.js';
import { attributeOf, itemOf, sliceOf } from './builtins/members.js';
import { applyTest } from './builtins/tests.js';
import { ARITHMETIC, requireNumber } from './python/arithmetic.js';
import { COMPARISONS } from './python/compare.js';
import { str } from './python/print.js';
import {
  type Arguments,
  Dict,
  isTrue,
  iterate,
  misuse,
  PythonObject,
  requireText,
  Tuple,
  Undefined,
  type Value,
} from './python/values.js';
import type { Scope } from './scope.js';
import type { CallArguments, Expression } from './syntax/nodes.js';

export function call(callee: Value, args: Arguments): Value {
  return callee instanceof PythonObject && callee.call ? callee.call(args) : misuse('this cannot be called', callee);
}

const evaluateAll = (nodes: readonly Expression[], scope: Scope): Value[] => nodes.map((node) => evaluate(node, scope));

export function evaluateArguments(args: CallArguments, scope: Scope): Arguments {
  const positional = evaluateAll(args.positional, scope).concat(
    args.spread ? [...iterate(evaluate(args.spread, scope))] : [],
  );
  const named = new Map(args.named.map(([name, node]) => [name, evaluate(node, scope)]));
  if (args.namedSpread) {
    const more = evaluate(args.namedSpread, scope);
    if (!(more instanceof Dict)) misuse('** does not take this', more);
    for (const [name, value] of more.entries()) named.set(requireText(name), value);
  }
  return { positional, named };
}

export function evaluate(node: Expression, scope: Scope): Value {
  switch (node.type) {
    case 'constant':
      return node.value;
    case 'name':
      return scope.get(node.name);
    case 'list':
      return evaluateAll(node.items, scope);
    case 'tuple':
      return new Tuple(evaluateAll(node.items, scope));
    case 'dict':
      return new Dict(node.entries.map(([key, value]) => [evaluate(key, scope), evaluate(value, scope)]));
    case 'concat':
      // Unlike `join`, `+` does not copy the text, which a template may be adding to in a loop.
      return evaluateAll(node.items, scope).reduce<string>((text, item) => text + str(item), '');
    case 'attribute':
      return attributeOf(evaluate(node.object, scope), node.name);
    case 'item':
      return itemOf(evaluate(node.object, scope), evaluate(node.key, scope));
    case 'slice':
      return sliceOf(evaluate(node.object, scope), evaluateAll(node.bounds, scope));
    case 'call':
      return call(evaluate(node.callee, scope), evaluateArguments(node.args, scope));
    case 'filter':
      return applyFilter(node.name, evaluate(node.operand, scope), evaluateArguments(node.args, scope));
    case 'test':
      return applyTest(node.name, evaluate(node.operand, scope), evaluateArguments(node.args, scope));
    case 'unary': {
      const operand = evaluate(node.operand, scope);
      if (node.operator === 'not') return !isTrue(operand);
      return node.operator === '-' ? -requireNumber(operand) : requireNumber(operand);
    }
    case 'binary': {
      const { operator } = node;
      const left = evaluate(node.left, scope);
      if (operator !== 'and' && operator !== 'or') return ARITHMETIC[operator](left, evaluate(node.right, scope));
      return isTrue(left) === (operator === 'or') ? left : evaluate(node.right, scope);
    }
    case 'compare': {
      let right = evaluate(node.first, scope);
      return node.rest.every(([operator, operand]) => {
        const left = right;
        right = evaluate(operand, scope);
        return COMPARISONS[operator](left, right);
      });
    }
    case 'conditional':
      if (isTrue(evaluate(node.test, scope))) return evaluate(node.yes, scope);
      return node.no ? evaluate(node.no, scope) : new Undefined('an inline if was false, and has no else');
  }
}
