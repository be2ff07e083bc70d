import type { SpeculationSettings } from '../../../src/engine/speculation/types.js';
import type { Generation, GenerationRequest, SamplingSettings, TokenScores } from '../../../src/engine/types.js';

export const GREEDY: SamplingSettings = {
  temperature: 0,
  topP: 1,
  topK: 0,
  minP: 0,
  presencePenalty: 0,
  frequencyPenalty: 0,
  repetitionPenalty: 1,
};

export function requestFor(prompt: readonly number[], fields: Partial<GenerationRequest> = {}): GenerationRequest {
  return { prompt, n: 1, maxTokens: 4, minTokens: 0, stopTokens: [], sampling: GREEDY, ...fields };
}

/** What the scripted program generates after a prompt of this length. */
export function counting(promptLength: number, count: number): number[] {
  return Array.from({ length: count }, (_, index) => (promptLength - 1 + index) % 100);
}

export interface CollectedSample {
  readonly tokens: number[];
  readonly scores: TokenScores[];
  finish?: string | undefined;
}

export interface Collected {
  cachedTokens?: number;
  promptScores?: readonly TokenScores[] | undefined;
  readonly samples: CollectedSample[];
}

export async function collect(generation: Generation): Promise<Collected> {
  const collected: Collected = { samples: [] };
  for await (const event of generation) {
    if (event.type === 'prompt') {
      collected.cachedTokens = event.cachedTokens;
      collected.promptScores = event.scores && [...event.scores];
      continue;
    }
    if (collected.cachedTokens === undefined) throw new Error('tokens came before the prompt was read');
    const sample = collected.samples[event.sample] ?? { tokens: [], scores: [] };
    collected.samples[event.sample] = sample;
    sample.tokens.push(...event.tokens);
    sample.scores.push(...(event.scores ?? []));
    sample.finish = event.finish;
  }
  return collected;
}

/** For a model with GLM-5's proportions on eight GPUs. */
export function speculationFor(settings: Partial<SpeculationSettings>): SpeculationSettings {
  const bytes = {
    trunk: { layers: 78, fixed: 3.4e9, experts: 51e9 },
    draft: { layers: 1, fixed: 0.15e9, experts: 0.7e9 },
    expertShare: 8 / 256,
  };
  const usual = { mostDrafts: 5, adaptive: true, mostSequences: 4096, leastMatch: 1, mostMatch: 3 };
  return { ...usual, method: 'mtp', device: 'cuda', bytes, ...settings };
}
