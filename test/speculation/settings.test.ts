// From the flag and the file to the number of drafts.

import { describe, expect, test } from 'vitest';
import { parseFlags } from '../../src/cli/flags/parse.js';
import { engineSettings } from '../../src/cli/settings.js';
import type { EngineConfig } from '../../src/engine/config/config.js';
import { chooseSpeculation } from '../../src/engine/speculation/choose.js';
import { DraftPolicy } from '../../src/engine/speculation/draft-policy.js';
import { speculate } from '../../src/model/forward.js';
import type { Model } from '../../src/model/model.js';
import { planShard } from '../../src/model/shard-plan.js';
import { openEdited } from '../model/edited-model.js';
import { speculationFor } from '../support/engine/requests.js';

const optionsOf = (line: string): EngineConfig => engineSettings(parseFlags(line.split(' ').filter(Boolean)).flags, '');

describe('--speculative-config', () => {
  test.each([
    ['--speculative-config {"method":"mtp","num_speculative_tokens":3}', { method: 'mtp', numSpeculativeTokens: 3 }],
    [
      '--speculative-config.method mtp --speculative_config.num_speculative_tokens=2',
      { method: 'mtp', numSpeculativeTokens: 2 },
    ],
    ['-sc {"method":"deepseek_mtp","disable_by_batch_size":8}', { method: 'mtp', disableByBatchSize: 8 }],
    [
      '-sc {"model":"ngram","prompt_lookup_min":2,"prompt_lookup_max":4}',
      { method: 'ngram', promptLookupMin: 2, promptLookupMax: 4 },
    ],
    ['--speculative-config.method none', { method: 'none' }],
  ])('reads %s', (line, expected) => expect(optionsOf(line).scheduler.speculativeConfig).toEqual(expected));

  test.each([
    ['-sc {"method":"eagle"}', /"eagle", which is not supported; these are: mtp, ngram, none/],
    ['-sc {"model":"small.gguf"}', /names a draft model/],
    ['-sc {"num_speculative_tokens":1.5}', /from 0 to 16 for num_speculative_tokens, not 1.5/],
    ['-sc {"num_speculative_token":1}', /has no key "num_speculative_token"/],
    ['-sc {"prompt_lookup_min":4,"prompt_lookup_max":2}', /from 4 to 64 for prompt_lookup_max/],
  ])('refuses %s', (line, message) => expect(() => optionsOf(line)).toThrow(message));
});

describe('the draft block', () => {
  const notices: string[] = [];
  const choose = (model: Model, line: string = '') =>
    chooseSpeculation(model, optionsOf(line), (_, notice) => notices.push(notice));
  const without = (pattern: RegExp): Model =>
    openEdited('plan-glm5-full', { tensors: (all) => all.filter(({ name }) => !pattern.test(name)) });

  test("is loaded unless speculation is off, and GLM-5's eh_proj is shared out whole", () => {
    const plain = openEdited('plan-glm5-full');
    for (const off of ['method none', 'method ngram', 'num_speculative_tokens 0'])
      expect(choose(plain, `--speculative-config.${off}`).model).toBe(plain);
    const { model } = choose(plain);
    expect(model.config.mtpLayers[0]?.indexer?.selection).toBe('own');
    const shares = Array.from({ length: 8 }, (_, rank) => planShard(model, { rank, ranks: 8 }).ranges.get('mtpInput'));
    expect(shares).toEqual(shares.map((_, rank) => ({ first: 1536 * rank, count: 1536 })));
  });

  test("uses its own embedding and head where the file has them, and the trunk's otherwise", () => {
    const own = ['embed_tokens', 'shared_head_head'].map((name) => `blk.78.nextn.${name}`);
    const tablesOf = (opened: Model): string[] => {
      const { model } = choose(opened);
      const names = new Set<string>();
      const tensors = { get: (name: string) => names.add(name) as never };
      const settings = { pageSize: 16, logprobsMode: 'raw_logprobs', sparse: true } as const;
      speculate(model, planShard(model, { rank: 0, ranks: 8 }), tensors, settings);
      return ['token_embd', 'output', ...own].filter((name) => names.has(name));
    };
    const withOwn = openEdited('plan-glm5-full', {
      tensors: (all) =>
        all.flatMap((tensor) =>
          tensor.name === 'output.weight'
            ? [tensor, ...own.map((name) => ({ ...tensor, name: `${name}.weight` }))]
            : tensor,
        ),
    });
    expect(tablesOf(withOwn)).toEqual(own);
    expect(tablesOf(openEdited('plan-glm5-full'))).toEqual(['token_embd', 'output']);
  });

  test('may be stripped or incomplete, unless it is asked for', () => {
    expect(choose(without(/^blk\.78\./)).speculation).toBeUndefined();
    expect(() => choose(without(/^blk\.78\./), '-sc {"method":"mtp"}')).toThrow(/the model has no MTP block/);
    expect(choose(without(/nextn\.hnorm/)).speculation).toBeUndefined();
    expect(notices.at(-1)).toMatch(/MTP block is not used: the model lacks the tensor blk.78.nextn.hnorm/);
    expect(choose(without(/^blk\.78\.indexer/)).model.config.mtpLayers[0]?.indexer?.selection).toBe('none');
  });
});

describe('the number of drafts', () => {
  function depthAfter(acceptance: number, sequences: number, policy = new DraftPolicy(speculationFor({}))): number {
    for (let place = 0; place < 5; place++)
      for (let at = 0; at < 100; at++) policy.observe(place, at < 100 * acceptance);
    return policy.depth(sequences, 16);
  }

  test('rises with acceptance and falls with the batch', () => {
    const byAcceptance = [0.05, 0.5, 0.8, 0.98].map((acceptance) => depthAfter(acceptance, 1));
    expect(byAcceptance).toEqual([...new Set(byAcceptance)].sort());
    expect([byAcceptance[0], byAcceptance[3]]).toEqual([0, 5]);
    expect(depthAfter(0.8, 256)).toBeLessThan(depthAfter(0.8, 1));
  });

  test('comes back after it has fallen to none', () => {
    const policy = new DraftPolicy(speculationFor({}));
    expect(depthAfter(0, 1, policy)).toBe(0);
    for (let step = 0; step < 500; step++) policy.forget();
    expect(policy.depth(1, 16)).toBeGreaterThan(0);
  });

  test('is fixed on request, but for the room and the limit on the batch', () => {
    const policy = new DraftPolicy(speculationFor({ adaptive: false, maxDrafts: 3, maxSequences: 8 }));
    expect([depthAfter(0, 8, policy), policy.depth(8, 2), policy.depth(9, 16)]).toEqual([3, 2, 0]);
  });
});
