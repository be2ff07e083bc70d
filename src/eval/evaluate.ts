// Scores a text as llama-perplexity does: in chunks that each start afresh, of which the second halves count.
import { createHash } from 'node:crypto';
import { RankError, RemoteRanks } from '../doctor/remote-ranks.js';
import type { EngineConfig } from '../engine/config/config.js';
import { openConfiguredModel } from '../engine/open-model.js';
import { currentHost } from '../engine/planning/host.js';
import { withFittingPlan } from '../engine/planning/sharding.js';
import type { Notify } from '../engine/types.js';
import { UserError } from '../errors.js';
import type { Model } from '../model/model.js';
import { joined, Tokenizer } from '../text/tokenizer.js';
import { readVocabulary, Vocabulary, type VocabularyData } from '../text/vocabulary.js';
import { logitsOf } from './logits.js';
import { compare, type EvalReport, perplexityOf, type Scores } from './report.js';
import { SavedReader, SavedWriter } from './saved-file.js';
import { divergence, logSoftmax, predictionOf } from './scores.js';

const DEFAULT_CONTEXT = 512;
/** Under sparse attention, every scored token then sees twice the keys that it may select. */
const TOP_KS_IN_CONTEXT = 4;

export interface EvalSettings {
  /** Of the model, for the report. */
  readonly name: string;
  readonly text: string | undefined;
  readonly context: number | undefined;
  readonly chunks: number | undefined;
  readonly save: string | undefined;
  readonly against: string | undefined;
}

export interface EvalObserver {
  readonly notice: Notify;
  loading(bytes: number, total: number): void;
  scored(tokens: number, total: number): void;
}

const scoredIn = (context: number): number => context - 1 - (context >> 1);

/** Whole chunks, end to end. Control tokens that the text spells stay text. */
async function chunksOf(text: string, data: VocabularyData, context: number): Promise<Int32Array> {
  const bos = data.addBos ? data.bos : undefined;
  const slices = await new Tokenizer(new Vocabulary(data)).encodeSlices(text);
  const tokens = Int32Array.from(joined(bos === undefined ? slices : [Int32Array.of(bos), ...slices]));
  if (tokens.length < context)
    throw new UserError(
      `the text has ${tokens.length} tokens, and a chunk takes ${context}: give more text, or a lower --context`,
    );
  for (let start = 0; bos !== undefined && start < tokens.length; start += context) tokens[start] = bos;
  return tokens.subarray(0, tokens.length - (tokens.length % context));
}

function contextOf({ topK, config }: Model, settings: EvalSettings, base: SavedReader | undefined): number {
  const usual = topK ? TOP_KS_IN_CONTEXT * 2 ** Math.floor(Math.log2(topK)) : 0;
  const context =
    settings.context ?? base?.head.context ?? Math.min(config.defaultLength, Math.max(DEFAULT_CONTEXT, usual));
  if (base && context !== base.head.context)
    throw new UserError(`${settings.against} was saved with a --context of ${base.head.context}`);
  if (context > config.contextLength)
    throw new UserError(`a --context of ${context} is more than the model's ${config.contextLength} tokens`);
  return context;
}

async function tokensOf(
  settings: EvalSettings,
  data: VocabularyData,
  context: number,
  base?: SavedReader,
): Promise<Int32Array> {
  const { text, against, chunks = Number.POSITIVE_INFINITY } = settings;
  const own = text === undefined ? undefined : await chunksOf(text, data, context);
  const all = base?.tokens ?? own;
  if (!all) throw new UserError('give the text to score with --text, or a saved file with --against');
  const tokens = all.subarray(0, Math.min(all.length, chunks * context));
  if (own && tokens.some((token, at) => token !== own[at]))
    throw new UserError(`${against} was saved from another text`);
  return tokens;
}

async function startRanks(
  model: Model,
  config: EngineConfig,
  context: number,
  observer: EvalObserver,
): Promise<RemoteRanks> {
  const alone: EngineConfig = {
    ...config,
    model: { ...config.model, maxModelLen: context },
    cache: {
      ...config.cache,
      enablePrefixCaching: false,
      kvOffloadingSize: 0,
      kvOffloadingDir: undefined,
      kvOffloadingDiskSize: undefined,
    },
    scheduler: { ...config.scheduler, maxNumSeqs: 1 },
  };
  const plan = await withFittingPlan({ model }, alone, currentHost(), observer.notice, (fitting) => fitting);
  return new RemoteRanks(plan, (bytes) => observer.loading(bytes, plan.weightBytes));
}

async function load(ranks: RemoteRanks): Promise<void> {
  const links = await ranks.all('open');
  await ranks.all('load');
  const verdicts = await ranks.all('checkKernels');
  const fault = links.some(({ badSenders }) => badSenders.length > 0)
    ? 'a link gives wrong data'
    : verdicts.find(Boolean);
  if (fault) throw new UserError(`a rank fails its self-check: ${fault}; run "octavo doctor" with the same flags`);
}

interface Files {
  readonly base: SavedReader | undefined;
  readonly saved: SavedWriter | undefined;
}

async function scoreChunk(
  ranks: RemoteRanks,
  chunk: Int32Array,
  { base, saved }: Files,
  scores: Scores,
  scored: () => void,
): Promise<void> {
  let position = chunk.length >> 1;
  for await (const logprobs of logitsOf(ranks, chunk.subarray(0, -1), position)) {
    const [best, next] = [logSoftmax(logprobs), chunk[++position] as number];
    if (best < 0) throw new UserError('the logits are not finite; run "octavo doctor" with the same flags');
    scores.losses.push(-(logprobs[next] as number));
    saved?.add(predictionOf(logprobs, best, next));
    const theirs = base?.next();
    if (theirs) {
      scores.baseLosses.push(-theirs.logprob);
      scores.divergences.push(divergence(theirs, logprobs));
      scores.sameTops.push(Number(theirs.tokens[0] === best));
    }
    scored();
  }
}

/** No worker and no unfinished file is left when this ends. */
export async function evaluate(
  config: EngineConfig,
  settings: EvalSettings,
  observer: EvalObserver,
  stop: AbortSignal,
): Promise<EvalReport> {
  const model = openConfiguredModel(config);
  for (const notice of model.config.notices) observer.notice('warn', notice);
  const data = readVocabulary(model.file.metadata);
  const vocabulary = createHash('sha256').update(JSON.stringify(data.tokens)).digest('hex');
  const { vocabularySize } = model.config;
  const opened: { close(): unknown }[] = [];
  const open = <Each extends (typeof opened)[number]>(each: Each): Each => opened[opened.push(each) - 1] as Each;
  try {
    const base = settings.against === undefined ? undefined : open(new SavedReader(settings.against));
    if (base && (base.head.vocabulary !== vocabulary || base.head.vocabularySize !== vocabularySize))
      throw new UserError(`${settings.against} was saved from ${base.head.model}, which has another vocabulary`);
    const context = contextOf(model, settings, base);
    const tokens = await tokensOf(settings, data, context, base);
    const chunks = tokens.length / context;
    const scoredTokens = chunks * scoredIn(context);
    base?.requireRecords(scoredTokens);
    const head = { model: settings.name, vocabulary, vocabularySize, context };
    const saved = settings.save === undefined ? undefined : open(new SavedWriter(settings.save, head, tokens));

    const ranks = open(await startRanks(model, config, context, observer));
    stop.addEventListener('abort', () => void ranks.close());
    stop.throwIfAborted();
    await load(ranks);
    const scores: Scores = { losses: [], baseLosses: [], divergences: [], sameTops: [] };
    const scored = (): void => observer.scored(scores.losses.length, scoredTokens);
    for (let start = 0; start < tokens.length; start += context)
      await scoreChunk(ranks, tokens.subarray(start, start + context), { base, saved }, scores, scored);
    saved?.finish();
    const against = base && compare(base.head.model, scores);
    return { model: settings.name, context, chunks, scoredTokens, perplexity: perplexityOf(scores.losses), against };
  } catch (error) {
    if (stop.aborted) throw new UserError(`stopped by ${stop.reason}`);
    throw error instanceof RankError ? new UserError(error.message) : error;
  } finally {
    for (const each of opened.reverse()) await each.close();
  }
}
