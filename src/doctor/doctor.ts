// The five stages in order, up to the first fault.

import type { EngineConfig } from '../engine/config/config.js';
import { openConfiguredModel } from '../engine/open-model.js';
import { currentHost } from '../engine/planning/host.js';
import { withFittingPlan } from '../engine/planning/sharding.js';
import { chooseSpeculation } from '../engine/speculation/choose.js';
import { UserError } from '../errors.js';
import type { Model } from '../model/model.js';
import { inUnits } from '../units.js';
import type { RankSummary } from '../worker/rank-types.js';
import { checkFile, tokenizeSentence } from './file.js';
import {
  type Diagnosis,
  type Finding,
  isFault,
  type Outcome,
  STAGES,
  type StageName,
  type StageReport,
} from './findings.js';
import { checkLinks, describeHost } from './host.js';
import { judgeOutput } from './output.js';
import { ReferenceFile } from './reference/file.js';
import { ReferenceModel } from './reference/model.js';
import { RankError, RemoteRanks } from './remote-ranks.js';
import { Script } from './steps.js';
import { rankFault, Trace } from './trace.js';
import { checkWeights } from './weights.js';

export interface DoctorObserver {
  /** What is being done now. It is called often. */
  progress(message: string): void;
  finished(report: StageReport): void;
}

const ADVICE_ON_REFUSAL: Partial<Record<StageName, string>> = {
  host: 'The server would refuse to start for this. "octavo inspect" shows what fits.',
  file: 'The server cannot use this file. Check that every part is there and whole, and from one conversion.',
};

/** What the stages open. It is closed only after the last report, since a hung rank may be slow to stop. */
type Resources = { close(): unknown }[];

function faultOf(stage: StageName, error: unknown): Finding {
  if (error instanceof RankError) return rankFault(error);
  if (!(error instanceof UserError)) throw error;
  return { severity: 'fault', message: error.message, advice: ADVICE_ON_REFUSAL[stage] ?? 'Mend that, and run again.' };
}

/** Yields the outcome of each of `STAGES`. What goes into `early` is reported even if its stage then throws. */
async function* runStages(
  config: EngineConfig,
  progress: (message: string) => void,
  early: string[],
  resources: Resources,
): AsyncGenerator<Outcome> {
  early.push(...describeHost(currentHost()));
  let opened: Model;
  try {
    opened = openConfiguredModel(config);
  } catch (error) {
    // A file that is refused is a fault of the next stage.
    if (error instanceof UserError) yield { facts: ['no rank was started, for want of a model'], findings: [] };
    throw error;
  }
  const notify = (_: string, notice: string): number => early.push(notice);
  const served = chooseSpeculation(opened, config, notify);
  const plan = await withFittingPlan(served, config, currentHost(), notify, (fitting) => fitting);
  const ranks = new RemoteRanks(plan, (bytes) =>
    progress(`loading: ${inUnits(bytes)} of ${inUnits(plan.weightBytes)}`),
  );
  const file = new ReferenceFile();
  resources.push(file, ranks);
  yield checkLinks(ranks);

  // So that a side file is scanned too.
  const model = { ...opened, file: served.model.file };
  const sentence = await tokenizeSentence(model);
  yield checkFile(model, progress);

  const summaries = await ranks.all('load');
  progress('reading the weights back');
  yield checkWeights(ranks, summaries);

  const poolSize = Math.max(...model.cache.map((spec) => spec.poolSize ?? 1));
  const script = new Script(sentence, plan.limits, (summaries[0] as RankSummary).cachePages, model.topK, poolSize);
  const trace = new Trace(ranks, new ReferenceModel(model, file), script, progress);
  yield trace.run();

  yield judgeOutput(trace.results, model.config.vocabularySize);
}

async function reportNext(stage: StageName, outcomes: AsyncGenerator<Outcome>, early: string[]): Promise<StageReport> {
  const { facts, findings }: Outcome = await outcomes.next().then(
    ({ value }) => value,
    (error) => ({ facts: [], findings: [faultOf(stage, error)] }),
  );
  const status = findings.some(isFault) ? 'fault' : findings.length > 0 ? 'warning' : 'ok';
  return { stage, status, facts: [...early.splice(0), ...facts], findings };
}

/** No worker is left when this ends. */
export async function examine(config: EngineConfig, observer: DoctorObserver): Promise<Diagnosis> {
  const early: string[] = [];
  const resources: Resources = [];
  const outcomes = runStages(config, (message) => observer.progress(message), early, resources);
  const stages: StageReport[] = [];
  let fault: Diagnosis['fault'];
  try {
    for (const stage of STAGES) {
      const report: StageReport = fault
        ? { stage, status: 'skipped', facts: [], findings: [] }
        : await reportNext(stage, outcomes, early);
      const found = report.findings.find(isFault);
      if (found) fault = { stage, ...found };
      stages.push(report);
      observer.finished(report);
    }
  } finally {
    for (const resource of resources) await resource.close();
  }
  return { healthy: !fault, fault, stages };
}
