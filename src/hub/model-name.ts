// Names such as unsloth/GLM-5-GGUF:UD-Q4_K_XL, and the files that they stand for.
import { UserError } from '../errors.js';
import { draftFilesAmong, isSideFile, siblingsOf } from '../gguf/locate.js';

export interface HubModel {
  readonly repository: string;
  /** May be absent where the repository has only one. */
  readonly quant: string | undefined;
  readonly revision: string;
}

const NAME = /^(\w[\w.-]*\/\w[\w.-]*)(?::([\w./-]+))?$/;
const QUANT_AT_END = /(?:^|[-_./])((?:UD-)?(?:[IT]?Q\d(?:_[A-Z0-9]+)*|B?F16|F32|[A-Z]{2}FP\d(?:_MOE)?))$/i;

/** Undefined for what can only be a path. */
export function parseHubModel(name: string, revision: string = 'main'): HubModel | undefined {
  const [, repository, quant] = NAME.exec(name) ?? [];
  return repository === undefined || /\.gguf$/i.test(repository) ? undefined : { repository, quant, revision };
}

interface Variant {
  /** The path, less its part number and ending. */
  readonly stem: string;
  readonly quant: string;
  readonly parts: readonly string[];
}

function variantsIn(files: readonly string[]): Variant[] {
  const models = files.filter((path) => /\.gguf$/i.test(path) && !/mmproj|imatrix/i.test(path) && !isSideFile(path));
  const firstParts = new Set(models.map((path) => siblingsOf(path)[0] as string));
  return [...firstParts].sort().map((first) => {
    const stem = first.replace(/(-\d{5}-of-\d{5})?\.gguf$/i, '');
    const folder = stem.replace(/\/?[^/]*$/, '');
    const quant = (QUANT_AT_END.exec(stem) ?? QUANT_AT_END.exec(folder))?.[1] ?? stem;
    return { stem, quant, parts: siblingsOf(first) };
  });
}

/** The parts of the `mtp-*.gguf` beside a model that is most like it in name, if there is one. */
export function draftPartsFor(firstPart: string, files: readonly string[]): string[] {
  const candidates = draftFilesAmong(files, firstPart).map(siblingsOf);
  return candidates.find((parts) => parts.every((part) => files.includes(part))) ?? [];
}

/** The parts of the wanted quant, among a repository's files. `where` names that list in an error. */
export function chooseParts({ quant }: HubModel, files: readonly string[], where: string): readonly string[] {
  const variants = variantsIn(files);
  if (variants.length === 0) {
    const hint = files.some((path) => path.endsWith('.safetensors'))
      ? ', only safetensors: use a GGUF conversion of it, whose name often ends in -GGUF'
      : '';
    throw new UserError(`${where} has no GGUF file${hint}`);
  }
  const wanted = quant?.replace(/\.gguf$/i, '').toLowerCase();
  const matching = variants.filter(
    ({ stem, quant: its }) => !wanted || [its, stem].some((name) => name.toLowerCase() === wanted),
  );
  const [variant, second] = matching;
  if (!variant || second) {
    const isShared = (name: string): boolean => variants.filter((other) => other.quant === name).length > 1;
    const names = (variant ? matching : variants).map((each) => (isShared(each.quant) ? each.stem : each.quant));
    const trouble = variant ? 'has several models' : `has no quant ${quant}`;
    throw new UserError(`${where} ${trouble}; put one of these after a colon: ${names.join(', ')}`);
  }
  const missing = variant.parts.find((part) => !files.includes(part));
  if (missing) throw new UserError(`${where} lacks the part ${missing}`);
  return variant.parts;
}
