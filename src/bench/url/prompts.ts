// Prompts of about a given length, in any server's tokens.
import type { Noise } from '../../checks/noise.js';
import type { Client } from './client.js';

const WORDS = (
  'the of and to in is for on with as at by from that this it be are was not or an but all can one two new time year ' +
  'day way part place work case point group number world house water light city road river north small large long ' +
  'good first last next old high open make take find give keep show turn move read write'
).split(' ');

/** Of the two prompts that show what a word costs in tokens, and what a template adds. */
const TRIAL_WORDS = [32, 96] as const;

/** Random words, so that no prefix cache can serve a prompt. */
export function promptOf(noise: Noise, words: number): string {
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

/** Warms all of the servers up. The first one's tokens count. */
export async function wordCounter(clients: readonly Client[], noise: Noise): Promise<(tokens: number) => number> {
  const trials = [promptOf(noise, TRIAL_WORDS[0]), promptOf(noise, TRIAL_WORDS[1])] as const;
  const scales: ((tokens: number) => number)[] = [];
  for (const client of clients) scales.push(await calibrate(client, trials));
  return scales[0] as (tokens: number) => number;
}
