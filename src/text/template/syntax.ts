// The library's lexer and parser, with passes over its tokens and its tree where it would read a template otherwise than
// jinja2 does.
import { randomBytes } from 'node:crypto';
import { parse, tokenize } from '@huggingface/jinja';
import { refuse } from './limits.js';
import { BLANKS } from './python/members.js';
import { COMPARISONS } from './python/operators.js';
import { table } from './python/values.js';

interface Token {
  readonly type: string;
  value: string;
  /** How many parentheses are open. The tree keeps its operators' tokens, and no other trace of parentheses. */
  depth?: number;
}

/** The library's nodes, as far as they are used here. Each type has its own few of these fields. */
export interface Node extends Record<'left' | 'right' | 'object' | 'property' | 'callee' | 'call' | 'name', Node> {
  type: string;
  value: unknown;
  operator: Token;
  computed: boolean;
  iterable: Node;
  assignee: Node;
  lhs: Node;
  test: Node;
  args?: Node[];
  body: Node[];
  defaultBlock: Node[];
}

export const nodeOf = (type: string, fields: object): Node => ({ type, ...fields }) as Node;
const word = (value: string): Token => ({ type: 'Identifier', value });
const sign = (type: string, value = ''): Token => ({ type, value });
const isWord = (token: Token | undefined, words: RegExp): boolean =>
  token?.type === 'Identifier' && words.test(token.value);
const isPlus = (token?: Token): boolean => token?.value === '+' && token.type.endsWith('Operator');
const KEYWORDS = /^(and|or|not|in|is|if|elif|else|for|set)$/;
const INDENT = new RegExp(`^[${BLANKS}]*$`);

const MASK = `_${randomBytes(8).toString('hex')}_`;
const MASKED = new RegExp(`${MASK}(\\d*)_`, 'g');
/** Spells a character in letters and digits, for the lexer to pass over. */
const mask = (character: string): string => `${MASK}${character.charCodeAt(0)}_`;

/** The lexer knows no `raw`, drops `generation` with the wrong blanks, refuses `\d`, and takes U+FEFF for a blank. */
function tokensOf(source: string): Token[] {
  const masked = source
    .replace(/\r\n?/g, '\n')
    .replace(/(\{%[-+]?\s*raw\s*-?%\})(.*?)(?=\{%[-+]?\s*endraw)/gs, (_, tag, text) => tag + text.replace(/\{/g, mask))
    .replace(/\\(.)/gs, (whole, code) => (/[\n\\'"0-7abfnrtvxuUN]/.test(code) ? whole : mask('\\') + code))
    .replace(/\ufeff|g(?=eneration\s*[-+]?%\})/g, mask)
    // A nameless word tells `{{+` from a sign.
    .replaceAll('{{+', `{{${MASK}_+`);
  const unmask = (_: string, code: string): string => code && String.fromCharCode(Number(code));
  return tokenize(masked).map(({ type, value }: Token) => ({ type, value: value.replace(MASKED, unmask) }));
}

/** Whether a statement or a comment has its edge at `at`, with no `+` inside it. `inward` is 1 or -1. */
function isTrimming(tokens: readonly Token[], at: number, inward: number): boolean {
  const { type, value } = tokens[at] ?? sign('');
  if (type === 'Comment') return value.at(Math.min(0, inward)) !== '+';
  return type.endsWith('Statement') && !isPlus(tokens[at + inward]);
}

/** `trim_blocks` and `lstrip_blocks`. The library's also change strings and plain text, and know no `+`. */
function trimBlocks(tokens: readonly Token[]): Token[] {
  return tokens.flatMap((token, at) => {
    const isAtEdge = tokens[at - 1]?.type === 'OpenStatement' || tokens[at + 1]?.type === 'CloseStatement';
    if (isWord(token, /^$/) || isWord(tokens[at - 1], /^$/) || (isPlus(token) && isAtEdge)) return [];
    if (token.type !== 'Text') return token;
    const isRaw = isWord(tokens[at - 2], /^raw$/) && /OpenStatement|Unary/.test(tokens[at - 3]?.type ?? '');
    const start = Number(token.value.startsWith('\n') && isTrimming(tokens, at - 1, -1) && !isRaw);
    const line = token.value.lastIndexOf('\n') + 1;
    const isIndent = (line > 0 || at === 0) && isTrimming(tokens, at + 1, 1) && INDENT.test(token.value.slice(line));
    return { ...token, value: token.value.slice(start, isIndent ? line : undefined) };
  });
}

/** Past a name, a literal or a bracket, with the members and calls that follow it. */
function endOfOperand(tokens: readonly Token[], start: number): number {
  const is = (at: number, types: RegExp): boolean => types.test(tokens[at]?.type ?? '');
  let [end, open] = [start, 0];
  const goesOn = (): boolean => is(end, /Dot|OpenParen|OpenSquare|String/) || is(end - 1, /Dot/);
  do open += Number(is(end, /^Open/)) - Number(is(end++, /^Close/));
  while (end < tokens.length && (open > 0 || goesOn()));
  return end;
}

/** Tests bind as filters do, so `x is not a b` becomes `x | a(b) | false`, with filters named "is a" and "is false". */
function testAsFilter(tokens: Token[], at: number): void {
  const negates = isWord(tokens[at + 1], /^not$/);
  const start = at + (negates ? 3 : 2);
  const first = tokens[start]?.type ?? '';
  const hasArgument = /Literal|Identifier|Open/.test(first) && !isWord(tokens[start], KEYWORDS);
  const end = hasArgument ? endOfOperand(tokens, start) : start;
  const given = tokens.slice(start, end);
  const args = first === 'OpenParen' ? given : [sign('OpenParen'), ...given, sign('CloseParen')];
  const negation = negates ? [sign('Pipe'), word('is false')] : [];
  tokens.splice(at, end - at, sign('Pipe'), word(`is ${tokens[start - 1]?.value}`), ...args, ...negation);
}

/** The lexer takes the `-` of `{} - 1` for a sign, and the parser takes either kind of token for one. */
function splitSign(token: Token): Token[] {
  if (!/Numeric|Unary/.test(token.type) || !/^[-+]/.test(token.value)) return [token];
  const operator = sign('AdditiveBinaryOperator', token.value.charAt(0));
  return token.value.length > 1 ? [operator, { ...token, value: token.value.slice(1) }] : [operator];
}

/** The lexer reads `1e-7` as four tokens, and `[1e7]` would parse as a list of two. */
function joinNumbers(tokens: Token[]): Token[] {
  for (const [at, number] of tokens.entries()) {
    if (number.type !== 'NumericLiteral' || !isWord(tokens[at + 1], /^(e\d*$|_\d|[box]_?[\da-f])/i)) continue;
    const suffix = tokens.splice(at + 1, isWord(tokens[at + 1], /^e$/i) ? 3 : 1).map(({ value }) => value);
    if (!/^e[-+]?\d+$/i.test(suffix.join(''))) refuse(`the number ${number.value}${suffix.join('')}`);
    number.value += (number.value.includes('.') ? '' : '.') + suffix.join('');
  }
  return tokens;
}

const TAGS = table({ raw: 'if true', endraw: 'endif', generation: 'filter string', endgeneration: 'endfilter' });

function rewriteTokens(tokens: Token[]): Token[] {
  /** Of each open parenthesis, whether it is a call's. */
  const calls: boolean[] = [];
  let tag: string | undefined;
  for (let at = 0; at < tokens.length; at++) {
    const [before, token, after] = [tokens[at - 1], tokens[at] as Token, tokens[at + 1]];
    if (/^(Open|Close)Statement/.test(token.type)) tag = token.type === 'OpenStatement' ? after?.value : undefined;
    const renamed = before?.type === 'OpenStatement' && TAGS.get(token.value);
    const followsValue = /Identifier|Close/.test(before?.type ?? '') && !isWord(before, KEYWORDS);
    if (tag === 'filter' && token.type === 'Pipe' && calls.length === 0) refuse('a chain of filters on a block');
    if (tag === 'for' && followsValue && isWord(token, /^recursive$/)) refuse('a recursive loop');
    if (renamed) tokens.splice(at, 1, ...renamed.split(' ').map(word));
    else if (isWord(token, /^is$/) && before?.type !== 'Dot') testAsFilter(tokens, at);
    else if (isWord(token, /^not$/) && isWord(after, /^in$/))
      tokens.splice(at, 2, sign('ComparisonBinaryOperator', 'not in'));
    else if (token.type === 'OpenParen') calls.push(followsValue);
    else if (token.type === 'CloseParen' && !calls.pop()) {
      // Nameless words stand in for the items that the parser misses in `()` and `(a,)`.
      const fillers = { OpenParen: [word(''), sign('Comma'), word('')], Comma: [word('')] }[before?.type ?? ''] ?? [];
      // A nameless filter keeps the parser from taking the `if` of `for x in (a if b)` for the loop's own.
      const filter = tag === 'for' && after?.type === 'CloseStatement' ? [sign('Pipe'), word('')] : [];
      tokens.splice(at, 1, ...fillers, token, ...filter);
      at += fillers.length;
    }
    (tokens[at] as Token).depth = calls.length;
  }
  return tokens;
}

/** Inner ones first. */
function nodesIn(part: unknown): Node[] {
  if (typeof part !== 'object' || part === null) return [];
  const inner = (part instanceof Map ? [...part] : Object.values(part)).flatMap(nodesIn);
  return 'type' in part ? [...inner, part as Node] : inner;
}

const isName = (node: Node, name: string): boolean => node.type === 'Identifier' && node.value === name;
const mentions = (part: unknown, name: string): boolean => nodesIn(part).some((node) => isName(node, name));
const listOf = (operand: unknown): Node =>
  nodeOf('FilterExpression', { operand, filter: nodeOf('Identifier', { value: 'list' }) });

function rewriteOperator(node: Node): void {
  const { operator, left, right } = node;
  if (left.type !== 'BinaryExpression' || left.operator.depth !== operator.depth) return;
  const binary = (first: Node): Node => nodeOf(node.type, { operator, left: first, right });
  // `~` binds more tightly than `+` and `-`.
  if (operator.value === '~' && /^[-+]$/.test(left.operator.value))
    Object.assign(node, left, { right: binary(left.right) });
  // `a < b < c` means `a < b and b < c`.
  if (COMPARISONS.has(operator.value) && (COMPARISONS.has(left.operator.value) || left.operator.type === 'Chain')) {
    const middle = left.operator.type === 'Chain' ? left.right.right : left.right;
    Object.assign(node, { operator: { ...operator, type: 'Chain', value: 'and' }, right: binary(middle) });
  }
}

/** The library tests all items before the first iteration, whereas the body may change what the condition reads. */
function rewriteLoop(loop: Node, macros: readonly Node[]): void {
  const { iterable, body } = loop;
  if (iterable.type !== 'SelectExpression') return void Object.assign(loop, { iterable: listOf(iterable) });
  const { test } = iterable;
  iterable.lhs = listOf(iterable.lhs);
  const changed: unknown[] = nodesIn([body, macros]).flatMap(({ assignee }) => assignee?.property?.value ?? []);
  if (!nodesIn(test).some(({ property }) => changed.includes(property?.value))) return;
  if (loop.defaultBlock.length > 0 || mentions([test, body], 'loop')) refuse('a loop that changes its own condition');
  Object.assign(loop, { iterable: iterable.lhs, body: [nodeOf('If', { test, body, alternate: [] })] });
}

export function parseTemplate(source: string): Node {
  const tokens = rewriteTokens(joinNumbers(trimBlocks(tokensOf(source)).flatMap(splitSign)));
  let program: Node;
  try {
    program = parse(tokens);
  } catch (error) {
    // The parser reads past its last token.
    throw error instanceof TypeError ? new Error('a tag or a block is not closed') : error;
  }
  const nodes = nodesIn(program);
  const macros = nodes.filter(({ type }) => type === 'Macro');
  const callerless = macros.filter(({ body }) => !mentions(body, 'caller')).map(({ name }) => name.value);
  const looped = new Set(nodesIn(nodes.map(({ type, body }) => type === 'For' && body)));
  for (const node of nodes) {
    if (/Break|Continue/.test(node.type) && !looped.has(node)) throw new Error('break or continue is outside a loop');
    if (node.type === 'BinaryExpression') rewriteOperator(node);
    else if (node.type === 'For') rewriteLoop(node, macros);
    else if (node.type === 'TupleLiteral') node.value = (node.value as Node[]).filter((item) => !isName(item, ''));
    else if (node.type === 'CallStatement' && callerless.includes(node.call.callee.value))
      refuse('a call block with no caller');
    else if (node.assignee?.type === 'FilterExpression') refuse('a filter on a set block');
    else if (node.assignee?.type === 'TupleLiteral') node.value &&= listOf(node.value);
  }
  return program;
}
