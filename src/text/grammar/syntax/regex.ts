import { type AST, RegExpParser } from '@eslint-community/regexpp';
import { messageOf } from '../../../errors.js';
import { PATTERN_SYNTAX, parsePattern } from '../../json/pattern.js';
import { ALL_CHARACTERS, charactersIn, codeOf, complement, type Range, union, without } from '../characters.js';
import {
  ANY_TEXT,
  all,
  characters,
  EMPTY,
  either,
  type Grammar,
  not,
  refusal,
  repeated,
  sequenceOf,
} from '../grammar.js';

const ASTRAL: readonly Range[] = [[0x10000, 0x10ffff]];
const LINE_ENDS = charactersIn('\n\r\u2028\u2029');
const ASCII_SETS: Readonly<Record<'digit' | 'word', readonly Range[]>> = {
  digit: [[0x30, 0x39]],
  word: charactersIn('0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz'),
};

const scanned = new Map<string, readonly Range[]>();

function textOf([first, last]: Range): string {
  let text = '';
  for (let start = first; start <= last; start += 4096) {
    const codes = new Uint32Array(Math.min(4096, last - start + 1)).map((_, at) => start + at);
    text += String.fromCodePoint(...codes);
  }
  return text;
}

let everyCharacter: string | undefined;

/** What a class such as `\p{L}` holds, asked of the engine that also checks replies. */
function scan(name: string): readonly Range[] {
  everyCharacter ??= ALL_CHARACTERS.map(textOf).join('');
  if (!scanned.has(name)) {
    const runs = everyCharacter.match(new RegExp(`${name}{1,4096}`, 'gu')) ?? [];
    scanned.set(name, union(runs.map((run) => [codeOf(run), codeOf([...run.slice(-2)].at(-1) as string)])));
  }
  return scanned.get(name) as readonly Range[];
}

type CharacterNode = AST.Character | AST.CharacterSet | AST.CharacterClass | AST.CharacterClassElement;
/** Whether any text may come before the match, and after it. */
type Margins = { readonly before: boolean; readonly after: boolean };

const isAnchor = (element: AST.Element | undefined, kind: 'start' | 'end'): boolean =>
  element?.type === 'Assertion' && element.kind === kind;
const isGroup = (element: AST.Element | undefined): element is AST.Group | AST.CapturingGroup =>
  element?.type === 'Group' || element?.type === 'CapturingGroup';

class Translator {
  /** What was left out, so that the grammar allows more than the expression. */
  readonly omitted: string[] = [];

  constructor(private readonly expression: RegExp) {}

  translate(searches: boolean): Grammar {
    const { source, unicode } = this.expression;
    const { alternatives } = new RegExpParser(PATTERN_SYNTAX).parsePattern(source, 0, source.length, { unicode });
    return this.whole(alternatives, { before: searches, after: searches });
  }

  /** Alternatives that reach from a text's start to its end. Lookaheads at the start are conditions on all of it. */
  private whole(alternatives: readonly AST.Alternative[], margins: Margins): Grammar {
    return either(
      alternatives.map(({ elements }) => {
        const conditions: Grammar[] = [];
        let { before, after } = margins;
        let [first, end] = [0, elements.length];
        for (; first < end; first++) {
          const element = elements[first] as AST.Element;
          if (isAnchor(element, 'start')) before = false;
          else if (before || element.type !== 'Assertion' || element.kind !== 'lookahead') break;
          else conditions.push(...this.lookahead(element));
        }
        for (; end > first && isAnchor(elements[end - 1], 'end'); end--) after = false;
        const [only, second] = elements.slice(first, end);
        const body =
          isGroup(only) && !second
            ? this.whole(only.alternatives, { before, after })
            : this.between(elements.slice(first, end), { before, after }, true, true);
        return all([body, ...conditions]);
      }),
    );
  }

  private lookahead({ alternatives, negate }: AST.LookaheadAssertion): Grammar[] {
    const omitted = this.omitted.length;
    const condition = this.whole(alternatives, { before: false, after: true });
    if (!negate) return [condition];
    return this.omitted.length === omitted ? [not(condition)] : [];
  }

  /** `leads` and `trails` say whether the elements start and end the match. Only there has an anchor a meaning. */
  private between(elements: readonly AST.Element[], margins: Margins, leads: boolean, trails: boolean): Grammar {
    const [first, last] = [elements[0], elements.at(-1)];
    if (leads && isAnchor(first, 'start')) {
      return this.between(elements.slice(1), { ...margins, before: false }, leads, trails);
    }
    if (trails && isAnchor(last, 'end')) {
      return this.between(elements.slice(0, -1), { ...margins, after: false }, leads, trails);
    }
    const items: (Grammar | string)[] = leads && margins.before && !isGroup(first) ? [ANY_TEXT] : [];
    for (const element of elements) {
      const item = isGroup(element)
        ? either(
            element.alternatives.map((inner) =>
              this.between(inner.elements, margins, leads && element === first, trails && element === last),
            ),
          )
        : this.element(element);
      if (typeof item === 'string' && typeof items.at(-1) === 'string') items.push(items.pop() + item);
      else items.push(item);
    }
    return sequenceOf(trails && margins.after && !isGroup(last) ? [...items, ANY_TEXT] : items);
  }

  private element(element: Exclude<AST.Element, AST.Group | AST.CapturingGroup>): Grammar | string {
    if (element.type === 'Quantifier') {
      const item = this.between([element.element], { before: false, after: false }, false, false);
      return repeated(item, element.min, element.max);
    }
    if (element.type === 'Assertion' || element.type === 'Backreference') {
      this.omitted.push(element.raw);
      return element.type === 'Assertion' ? EMPTY : ANY_TEXT;
    }
    const { ignoreCase, unicode, flags } = this.expression;
    if (element.type === 'Character' && !ignoreCase) return String.fromCodePoint(element.value);
    let ranges = this.rangesOf(element);
    if (ignoreCase) {
      const [cased, member] = [scan(String.raw`\p{Changes_When_Casemapped}`), new RegExp(element.raw, flags)];
      const codes = cased.flatMap(([first, last]) => Array.from({ length: last - first + 1 }, (_, at) => first + at));
      const matching = codes.filter((code) => member.test(String.fromCodePoint(code)));
      ranges = union([...without(ranges, cased), ...matching.map((code): Range => [code, code])]);
    }
    // The older syntax would count such a character twice.
    return characters(unicode ? ranges : without(ranges, ASTRAL));
  }

  private rangesOf(node: CharacterNode): readonly Range[] {
    if (node.type === 'Character') return [[node.value, node.value]];
    if (node.type === 'CharacterClassRange') return [[node.min.value, node.max.value]];
    if (node.type === 'CharacterClass') {
      const listed = node.elements.flatMap((element) => this.rangesOf(element));
      return node.negate ? complement(listed) : union(listed);
    }
    const set = node as AST.CharacterSet;
    if (set.kind === 'any') return complement(this.expression.dotAll ? [] : LINE_ENDS);
    if (set.kind === 'space' || set.kind === 'property') return scan(set.raw);
    return set.negate ? complement(ASCII_SETS[set.kind]) : ASCII_SETS[set.kind];
  }
}

/** The texts in which `expression` finds a match. Where a grammar cannot follow it, some others too. */
export function searchGrammar(expression: RegExp): Grammar {
  return new Translator(expression).translate(true);
}

/** Exactly the texts that `source` matches whole. */
export function regexGrammar(source: string): Grammar {
  let expression: RegExp;
  try {
    expression = parsePattern(source);
  } catch (error) {
    throw refusal(`the regex is not valid: ${messageOf(error).replace(/^.*: /s, '')}`);
  }
  const translator = new Translator(expression);
  const grammar = translator.translate(false);
  const [omitted] = translator.omitted;
  if (omitted !== undefined) throw refusal(`the regex has ${omitted.slice(0, 80)} where no grammar can follow it`);
  return grammar;
}
