// Sends waves of requests to one server, or to two in turn with the same prompts.

import { Noise } from '../../checks/noise.js';
import { UserError } from '../../errors.js';
import { Client, type ClientSettings, type Stream, type Target } from './client.js';
import { type Figures, figuresOf } from './figures.js';

export interface Load {
  readonly concurrency: number;
  readonly promptLength: number;
  readonly outputLength: number;
}

export interface DriveSettings extends ClientSettings {
  readonly targets: readonly Target[];
  readonly loads: readonly Load[];
  readonly rounds: number;
  readonly seed: number;
}

export type Outcome = Figures | { readonly error: string };

export interface UrlReport {
  readonly seed: number;
  readonly servers: readonly { readonly url: string; readonly model: string; readonly notes: readonly string[] }[];
  /** Each has an outcome for each server. */
  readonly loads: readonly (Load & { readonly outcomes: readonly Outcome[] })[];
}

const WORDS = (
  'the of and to in is for on with as at by from that this it be are was not or an but all can one two new time year ' +
  'day way part place work case point group number world house water light city road river north small large long ' +
  'good first last next old high open make take find give keep show turn move read write'
).split(' ');

/** Of the two prompts that show what a word costs in tokens, and what a template adds. */
const TRIAL_WORDS = [32, 96] as const;

/** Random words, so that no prefix cache can serve a prompt. */
function promptOf(noise: Noise, words: number): string {
  return Array.from({ length: words }, () => WORDS[noise.below(WORDS.length)]).join(' ');
}

/** Warms the server up, and gives the number of words that make a prompt of so many tokens. */
async function calibrate(client: Client, prompts: readonly [string, string]): Promise<(tokens: number) => number> {
  const few = (await client.warmUp(prompts[0])).promptTokens;
  const many = (await client.warmUp(prompts[1])).promptTokens;
  if (few === undefined || many === undefined || many <= few) {
    client.notes.add('it reports no usage, so a prompt is taken to be as long as was asked, and a chunk to be a token');
    return (tokens) => tokens;
  }
  const wordsPerToken = (TRIAL_WORDS[1] - TRIAL_WORDS[0]) / (many - few);
  return (tokens) => Math.max(1, Math.round(TRIAL_WORDS[1] + (tokens - many) * wordsPerToken));
}

/** Waits for every request even after one has failed, so that none is left to disturb the next wave. */
async function sendWave(client: Client, prompts: readonly string[], outputLength: number): Promise<Stream[] | string> {
  const streams: Stream[] = [];
  for (const result of await Promise.allSettled(prompts.map((prompt) => client.complete(prompt, outputLength)))) {
    if (result.status === 'fulfilled') streams.push(result.value);
    else if (result.reason instanceof UserError) return result.reason.message;
    else throw result.reason;
  }
  if (streams.some(({ outputTokens = outputLength }) => outputTokens < outputLength)) {
    client.notes.add('some replies were shorter than was asked');
  }
  return streams;
}

export async function drive(settings: DriveSettings, starting?: (load: Load) => void): Promise<UrlReport> {
  const noise = new Noise(settings.seed);
  const clients = settings.targets.map((target) => new Client(target, settings));
  const trials = [promptOf(noise, TRIAL_WORDS[0]), promptOf(noise, TRIAL_WORDS[1])] as const;
  const scales: ((tokens: number) => number)[] = [];
  for (const client of clients) scales.push(await calibrate(client, trials));
  const [wordsFor] = scales as [(tokens: number) => number];

  const loads: (Load & { outcomes: Outcome[] })[] = [];
  for (const load of settings.loads) {
    starting?.(load);
    const tallies = clients.map((client) => ({ client, waves: [] as Stream[][], error: '' }));
    for (let round = 0; round < settings.rounds; round++) {
      const prompts = Array.from({ length: load.concurrency }, () => promptOf(noise, wordsFor(load.promptLength)));
      for (const tally of tallies.filter(({ error }) => !error)) {
        const wave = await sendWave(tally.client, prompts, load.outputLength);
        if (typeof wave === 'string') tally.error = wave;
        else tally.waves.push(wave);
      }
    }
    const outcomes = tallies.map(({ waves, error }) => (error ? { error } : figuresOf(waves, load.promptLength)));
    loads.push({ ...load, outcomes });
  }
  const servers = clients.map(({ root, model, notes }) => ({ url: root, model, notes: [...notes] }));
  return { seed: settings.seed, servers, loads };
}
