// From a request's grammar to Lark that llguidance is known to take. It may be slow, so it runs in a task pool.
import { UserError } from '../../errors.js';
import { readSchema, type SchemaNode } from '../json/dialects.js';
import { parseJson } from '../json/parse.js';
import { within } from '../task-pool.js';
import { withEarlyForm } from './early-form.js';
import {
  ANY_OBJECT,
  COMPILE_SECONDS,
  type Grammar,
  lexeme,
  mapChildren,
  partsOf,
  refusal,
  rule,
  type SchemaSource,
} from './grammar.js';
import { writeLark } from './lark.js';
import { divideIntoLexemes } from './lexemes.js';
import { Llguidance, MEMORY_MEBIBYTES, Trap } from './llguidance.js';
import { prune } from './prune.js';
import { JsonGrammars } from './schema/json.js';
import { keyedArguments } from './schema/keyed.js';
import { expandSources } from './syntax/sources.js';

const BYTES = Array.from({ length: 256 }, (_, byte) => Uint8Array.of(byte));
const OBJECT: SchemaNode = { type: ['object'] };
const USERS_OWN: readonly Grammar['kind'][] = ['regex', 'ebnf', 'gbnf', 'choice', 'structuralTag'];

/** A grammar that passes its trial leaves room for others on a thread of matchers. */
const TRIAL_MEBIBYTES: number = MEMORY_MEBIBYTES / 2;
const KEPT_BYTES: number = 32 << 20;
const SLOW_MS = 200;
/** For a grammar's schemas, and then for each alone. They leave time to go on without those that are too slow. */
const [SECONDS_FOR_ALL, SECONDS_FOR_ONE] = [8, 1];

export interface Compilation {
  readonly lark: string;
  /** Reading it would pause the matchers on a thread. */
  readonly isSlow: boolean;
}

class Unsatisfiable extends Error {}

/** As against a fault of the server's. The last two are what running out of stack gives, here and in WebAssembly. */
const isOfGrammar = (error: unknown): error is Error =>
  [Unsatisfiable, UserError, SyntaxError, RangeError, Trap].some((kind) => error instanceof kind);

/** Tries grammars on a vocabulary of single bytes, which takes no time to set up. */
class Trials {
  private llguidance: Llguidance | undefined;

  /** Throws if llguidance cannot take the grammar, or no text can start. */
  run(lark: string): void {
    const llguidance = this.llguidance ?? new Llguidance(BYTES, [], TRIAL_MEBIBYTES);
    this.llguidance = undefined;
    const matcher = llguidance.compile(lark);
    llguidance.mask(matcher);
    llguidance.free(matcher);
    // An instance is kept only if it has not failed and has stayed small.
    if (llguidance.memoryBytes < KEPT_BYTES) this.llguidance = llguidance;
  }

  /** One that is too hard to decide counts as matching, and fails the trial of its schema. */
  hasMatch(regular: Grammar): boolean {
    const pruned = prune(lexeme(regular));
    try {
      if (pruned.kind !== 'never') this.run(writeLark(pruned));
      return pruned.kind !== 'never';
    } catch (error) {
      if (isOfGrammar(error)) return !error.message.includes('NoExtension');
      throw error;
    }
  }
}

const trials = new Trials();

/** Any value, or any arguments. The check at the end still validates a reply against the schema. */
const relaxed = (source: SchemaSource): SchemaSource => ({
  ...source,
  source: source.isArguments ? ANY_OBJECT.source : '{}',
});

/** `made` has the schemas' grammars, by their sources. It is left with those that no bound was dropped from. */
function translate(grammar: Grammar, made: Map<string, Grammar>, dropped?: number[]): string {
  const changed: string[] = [];
  const ofSchema = (source: SchemaSource): Grammar => {
    const key = JSON.stringify(source);
    if (!made.has(key)) {
      const before = dropped?.length;
      const { schema } = readSchema(parseJson(source.source));
      const json = new JsonGrammars(schema, (regular) => trials.hasMatch(regular), dropped);
      const schemas = [schema, ...(source.isArguments ? [OBJECT] : [])];
      const value = prune(source.layout ? keyedArguments(schemas, source.layout, json) : json.value(schemas));
      // A tool that could not be called would have the model call another. This way the check names the cause.
      const isUncallable = value.kind === 'never' && source.isArguments;
      made.set(key, isUncallable ? ofSchema(relaxed(source)) : rule(value, source.layout ? 'keyed' : 'json'));
      if (dropped?.length !== before) changed.push(key);
    }
    return made.get(key) as Grammar;
  };
  const pruned = prune(expandSources(grammar, ofSchema));
  for (const key of changed) made.delete(key);
  if (pruned.kind === 'never') throw new Unsatisfiable(pruned.reason);
  const isUsersOwn = partsOf(grammar).some(({ kind }) => USERS_OWN.includes(kind));
  return writeLark(isUsersOwn ? divideIntoLexemes(pruned) : pruned);
}

function toLark(grammar: Grammar): Compilation {
  const dropped: number[] = [];
  const made = new Map<string, Grammar>();
  const early = translate(grammar, made, dropped);
  const lark = dropped.length > 0 ? withEarlyForm(translate(grammar, made), early, dropped) : early;
  const started = performance.now();
  trials.run(lark);
  return { lark, isSlow: performance.now() - started > SLOW_MS };
}

/** `given` is a grammar's JSON. Throws a `UserError`. */
export function compile(given: string): Compilation {
  const grammar: Grammar = JSON.parse(given);
  const attempt = (part: Grammar, seconds: number = COMPILE_SECONDS): Compilation | Error => {
    try {
      return within(1000 * seconds, () => toLark(part))?.output ?? new RangeError('it takes too long');
    } catch (error) {
      if (isOfGrammar(error)) return error;
      throw error;
    }
  };
  const isTooHard = (result: Compilation | Error): boolean =>
    result instanceof Error && !(result instanceof Unsatisfiable);
  const sources = partsOf(grammar).filter(({ kind }) => kind === 'schema');
  const relaxing = (hard: readonly Grammar[], part: Grammar = grammar): Grammar =>
    part.kind === 'schema' && hard.includes(part) ? relaxed(part) : mapChildren(part, (child) => relaxing(hard, child));
  // First the schemas that are too hard by themselves are relaxed, and then, if it is their sum, all.
  let result = attempt(grammar, sources.length > 0 ? SECONDS_FOR_ALL : undefined);
  const hardAlone =
    isTooHard(result) && sources.length > 1 ? sources.filter((part) => isTooHard(attempt(part, SECONDS_FOR_ONE))) : [];
  for (const hard of [hardAlone, sources]) if (isTooHard(result) && hard.length > 0) result = attempt(relaxing(hard));
  if (!(result instanceof Error)) return result;
  if (result instanceof UserError) throw result;
  const { message } = result;
  const cause = result instanceof Trap ? `the limit is ${TRIAL_MEBIBYTES} MiB of memory` : message;
  throw refusal(result instanceof Unsatisfiable ? cause : `it is too large or too deeply nested (${cause})`);
}
