// The five stages in order, up to the first fault.

import type { EngineConfig } from '../engine/config/config.js';
import { currentHost } from '../engine/planning/host.js';
import { planEngine } from '../engine/planning/plan.js';
import { chooseSpeculation } from '../engine/speculation/choose.js';
import { footprintOf } from '../engine/start.js';
import { UserError } from '../errors.js';
import { type Model, openModel } from '../model/model.js';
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

type Stage = (facts: string[]) => Promise<Outcome>;

function faultOf(stage: StageName, error: unknown): Finding {
  if (error instanceof RankError) return rankFault(error);
  if (!(error instanceof UserError)) throw error;
  return { severity: 'fault', message: error.message, advice: ADVICE_ON_REFUSAL[stage] ?? 'Mend that, and run again.' };
}

/** Each stage leaves here what the next ones need. */
class Examination {
  private readonly file = new ReferenceFile();
  private opened: Model | UserError;
  private remote: RemoteRanks | undefined;
  private sentence: readonly number[] = [];
  private cachePages = 0;
  private results: Trace['results'] = [];

  constructor(
    private readonly config: EngineConfig,
    private readonly progress: (message: string) => void,
  ) {
    try {
      this.opened = openModel(config.modelPath, config.cache.format);
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      this.opened = error;
    }
  }

  readonly stages: Readonly<Record<StageName, Stage>> = {
    host: async (facts) => {
      const host = currentHost();
      facts.push(...describeHost(host));
      if (this.opened instanceof UserError)
        return { facts: ['no rank was started, for want of a model'], findings: [] };
      const { config } = this;
      const notify = (_: string, notice: string): number => facts.push(notice);
      const served = chooseSpeculation(this.opened, config, notify);
      const plan = planEngine(config, footprintOf(served, config.parallel.tensorParallelSize), host, notify);
      // So that a side file is scanned too.
      this.opened = { ...this.opened, file: served.model.file };
      const total = inUnits(plan.weightBytes);
      this.remote = new RemoteRanks(plan, (bytes) => this.progress(`loading: ${inUnits(bytes)} of ${total}`));
      return checkLinks(this.remote);
    },
    file: async () => {
      this.sentence = await tokenizeSentence(this.model);
      return checkFile(this.model, this.progress);
    },
    weights: async () => {
      const summaries = await this.ranks.all('load');
      this.cachePages = (summaries[0] as RankSummary).cachePages;
      this.progress('reading the weights back');
      return checkWeights(this.ranks, summaries);
    },
    operations: async () => {
      const { model, ranks } = this;
      const script = new Script(this.sentence, ranks.plan.limits, this.cachePages, model.topK);
      const trace = new Trace(ranks, new ReferenceModel(model, this.file), script, this.progress);
      this.results = trace.results;
      return trace.run();
    },
    output: async () => judgeOutput(this.results, this.model.config.vocabularySize),
  };

  async close(): Promise<void> {
    this.file.close();
    await this.remote?.close();
  }

  private get model(): Model {
    if (this.opened instanceof UserError) throw this.opened;
    return this.opened;
  }

  private get ranks(): RemoteRanks {
    if (!this.remote) throw new Error('the ranks have not been started');
    return this.remote;
  }
}

async function runStage(stage: StageName, run: Stage): Promise<StageReport> {
  // Kept apart, so that what a stage learned before it threw is still reported.
  const early: string[] = [];
  const { facts, findings } = await run(early).catch((error) => ({ facts: [], findings: [faultOf(stage, error)] }));
  const status = findings.some(isFault) ? 'fault' : findings.length > 0 ? 'warning' : 'ok';
  return { stage, status, facts: [...early, ...facts], findings };
}

/** No worker is left when this ends. */
export async function examine(config: EngineConfig, observer: DoctorObserver): Promise<Diagnosis> {
  const examination = new Examination(config, (message) => observer.progress(message));
  const stages: StageReport[] = [];
  let fault: Diagnosis['fault'];
  try {
    for (const stage of STAGES) {
      const report: StageReport = fault
        ? { stage, status: 'skipped', facts: [], findings: [] }
        : await runStage(stage, examination.stages[stage]);
      const found = report.findings.find(isFault);
      if (found) fault = { stage, ...found };
      stages.push(report);
      observer.finished(report);
    }
  } finally {
    await examination.close();
  }
  return { healthy: !fault, fault, stages };
}
