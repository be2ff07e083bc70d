// Stage 4: steps through the real program, one operation at a time, and then each step again as the server runs it.
import { ResultReader } from '../channel/result-reader.js';
import { sum } from '../checks/formulas.js';
import { Noise } from '../checks/noise.js';
import { describeCloseness } from '../checks/tolerance.js';
import { type Finding, faultOnRanks, layerOf, type Outcome } from './findings.js';
import { ProgramError, type RankProgram, type Share } from './operations/placement.js';
import type { ReferenceModel } from './reference/model.js';
import { RankError, type RemoteRanks } from './remote-ranks.js';
import { type RankVerdict, StepChecker } from './step-checker.js';
import { extentOf, type Script, type TestStep } from './steps.js';

/**
 * A graph covers more keys than its step has, so its split-KV may differ, and a near-tie between experts may then
 * fall the other way. So this only catches gross errors: unrelated logits differ by 1.4.
 */
const WHOLE_STEP_DRIFT = 0.5;

type RankComplaint = Pick<RankVerdict, 'rank' | 'complaint'>;

/** The ranks' operations of each name, in an order that keeps every rank's own. A rank with no share lacks some. */
function alignPrograms(programs: readonly Pick<RankProgram, 'operations'>[]): Share[][] {
  const places = programs.map(({ operations }) => new Map(operations.map(({ name }, index) => [name, index])));
  const next = programs.map(() => 0);
  const aligned: Share[][] = [];
  for (;;) {
    const pending = programs.flatMap(({ operations }, rank) => {
      const index = next[rank] as number;
      return operations.slice(index, index + 1).map((op) => ({ rank, index, op }));
    });
    if (pending.length === 0) return aligned;
    const isReady = ({ op }: Share): boolean =>
      places.every((place, rank) => (place.get(op.name) ?? 0) <= (next[rank] as number));
    const ready = pending.find(isReady);
    if (!ready) throw new RankError(`the ranks run ${pending[0]?.op.name} at different points of their programs`);
    const shares = pending.filter(({ op }) => op.name === ready.op.name);
    for (const { rank, index } of shares) next[rank] = index + 1;
    aligned.push(shares);
  }
}

/** The root mean square of the difference, as a share of the logits' own standard deviation. */
function drift(actual: Float32Array, expected: Float32Array): number {
  const mean = sum(expected) / expected.length;
  const squares = sum(expected.map((value, i) => (value - (actual[i] as number)) ** 2));
  return squares === 0 ? 0 : Math.sqrt(squares / sum(expected.map((value) => (value - mean) ** 2)));
}

export class Trace {
  /** Of the steps over real text. */
  readonly results: ResultReader[] = [];
  private readonly noise = new Noise(0);
  private readonly counts = { operations: 0, values: 0, worstExcess: 0, worstAt: '' };

  constructor(
    private readonly remote: RemoteRanks,
    private readonly model: ReferenceModel,
    private readonly script: Script,
    private readonly progress: (message: string) => void,
  ) {}

  async run(): Promise<Outcome> {
    const { remote, script, counts } = this;
    const facts: string[] = [];
    await remote.all('spoilState');
    for (const step of script.steps) {
      if (step.sparse && step.firstPosition === script.historyEnd) await this.fillCache();
      const fault = await this.checkStep(step);
      if (fault) return { facts, findings: [fault] };
      const { rows, longest } = extentOf(step);
      facts.push(`${step.name}: ${rows === 1 ? '1 row' : `${rows} rows`}, to position ${longest - 1}`);
    }
    if (this.model.model.topK && !script.steps.some(({ sparse }) => sparse))
      facts.push('no sparse steps: the context that these flags allow is too short');
    facts.push(
      `${counts.values} values of ${counts.operations} operations; ${describeCloseness(counts.worstExcess)}, in ${counts.worstAt}`,
    );

    const verdicts = await remote.all('checkKernels');
    const ranks = remote.ranks.filter((rank) => verdicts[rank]);
    const message = verdicts.find(Boolean);
    return { facts, findings: message ? [{ ...faultOnRanks(ranks, verdicts.length), message }] : [] };
  }

  /** Of a sharded cache, the first rank has the text's first keys. */
  private async fillCache(): Promise<void> {
    const { remote, script } = this;
    const { dcp, pageSize } = remote.plan.limits;
    const real = script.slotsOf(0, Math.min(script.textLength, dcp > 1 ? pageSize / dcp : Number.POSITIVE_INFINITY));
    const keys = await remote.all('readKeys', real);
    const slots = script.slotsOf(script.textLength, script.historyEnd);
    await Promise.all(
      remote.ranks.map((rank) => remote.call(rank, 'fillCache', keys[dcp > 1 ? 0 : rank] ?? [], slots, script.slots)),
    );
  }

  private async checkStep(step: TestStep): Promise<Finding | undefined> {
    const { remote, model, script, noise, counts } = this;
    const words = script.encode(step);
    const programs = await remote.all('program', extentOf(step));
    const checker = new StepChecker(remote, model, step, script.slots, programs, noise);
    await remote.all('placeStep', words);
    await remote.all('saveState');
    for (const shares of alignPrograms(programs)) {
      const { name } = (shares[0] as Share).op;
      this.progress(`${step.name}: ${name}`);
      const fault = await findingOf(step, name, async () => {
        const verdicts = await checker.check(shares);
        for (const { compared, worstExcess } of verdicts) {
          counts.values += compared;
          if (worstExcess > counts.worstExcess) Object.assign(counts, { worstExcess, worstAt: name });
        }
        return verdicts;
      });
      if (fault) return fault;
      counts.operations++;
    }
    return findingOf(step, 'the whole step', () => this.checkWholeStep(step, words, programs));
  }

  /** Launches now overlap and may be replayed as a graph, which is where races and stale copies show. */
  private async checkWholeStep(
    step: TestStep,
    words: Int32Array,
    programs: readonly RankProgram[],
  ): Promise<RankComplaint[]> {
    const lastLogits = async (): Promise<Float32Array[]> => {
      const reads = programs.flatMap(({ operations }, rank) =>
        operations.flatMap((op) =>
          op.kind === 'sample' ? this.remote.call(rank, 'readRows', op.logits, [step.outputs.length - 1]) : [],
        ),
      );
      return (await Promise.all(reads)).flat() as Float32Array[];
    };
    const expected = await lastLogits();
    await this.remote.all('restoreState');
    const results = await this.remote.all('runStep', words);
    if (!step.sparse) this.results.push(new ResultReader(words, results[0] as Int32Array));
    return (await lastLogits()).map((actual, rank) => {
      const distance = drift(actual, expected[rank] as Float32Array);
      if (!(distance <= WHOLE_STEP_DRIFT)) {
        const size = `${distance.toPrecision(2)} times their own spread`;
        const message = `the logits differ by ${size} from those of the same operations run one at a time`;
        return { rank, complaint: { message } };
      }
      if (results[rank]?.every((word, at) => word === results[0]?.[at])) return { rank };
      return { rank, complaint: { message: 'the results or the hidden state differ from those of rank 0' } };
    });
  }
}

/** A rank that fails or hangs in an operation is a fault of that place. */
async function findingOf(
  step: TestStep,
  operation: string,
  check: () => Promise<RankComplaint[]>,
): Promise<Finding | undefined> {
  const place = { layer: layerOf(operation), operation, step: step.name };
  try {
    const verdicts = await check();
    const ranks = verdicts.filter(({ complaint }) => complaint).map(({ rank }) => rank);
    const first = verdicts.find(({ complaint }) => complaint)?.complaint;
    return first && { ...faultOnRanks(ranks, verdicts.length), ...place, ...first };
  } catch (error) {
    if (error instanceof RankError) return { ...rankFault(error), ...place };
    if (!(error instanceof ProgramError)) throw error;
    return { ...faultOnRanks([], 0), ...place, message: error.message, tensor: error.tensor };
  }
}

export function rankFault({ message, rank }: RankError): Finding {
  const advice =
    "If the message names no remedy, look in the kernel's log (dmesg) for a GPU error (Xid) or a kill for want of " +
    'memory. For a hang between GPUs, try --all-reduce host.';
  return { severity: 'fault', message, advice, rank };
}
