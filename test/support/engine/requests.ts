import type { SpeculationSettings } from '../../../src/engine/speculation/types.js';
import type { Generation, GenerationRequest, SamplingSettings, TokenLogprobs } from '../../../src/engine/types.js';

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
  readonly logprobs: TokenLogprobs[];
  finish?: string | undefined;
}

export interface Collected {
  cachedTokens?: number;
  promptLogprobs?: readonly TokenLogprobs[] | undefined;
  readonly samples: CollectedSample[];
}

export async function collect(generation: Generation): Promise<Collected> {
  const collected: Collected = { samples: [] };
  for await (const event of generation) {
    if (event.type === 'prompt') {
      collected.cachedTokens = event.cachedTokens;
      collected.promptLogprobs = event.logprobs && [...event.logprobs];
      continue;
    }
    if (collected.cachedTokens === undefined) throw new Error('tokens came before the prompt was read');
    const sample = collected.samples[event.sample] ?? { tokens: [], logprobs: [] };
    collected.samples[event.sample] = sample;
    sample.tokens.push(...event.tokens);
    sample.logprobs.push(...(event.logprobs ?? []));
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
  const usual = { maxDrafts: 5, adaptive: true, maxSequences: 4096, minNgram: 1, maxNgram: 3 };
  return { ...usual, method: 'mtp', device: 'cuda', bytes, ...settings };
}
