// Sends waves of requests to one server, or to two in turn with the same prompts.

import { Noise } from '../../checks/noise.js';
import { UserError } from '../../errors.js';
import { Client, type ClientSettings, type Stream, type Target } from './client.js';
import { type Figures, figuresOf } from './figures.js';
import { promptOf, wordCounter } from './prompts.js';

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
  const wordsFor = await wordCounter(clients, noise);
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
