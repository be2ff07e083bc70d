import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { Metrics } from '../../src/api/metrics.js';
import type { EngineReport } from '../../src/engine/types.js';
import { packagePath } from '../../src/package-root.js';
import { alertRules, dashboardQueries } from './monitoring.js';

const newMetrics = (modelName = 'm'): Metrics => new Metrics({ modelName, contextLength: 2048, ranks: 2 });
const seriesOf = (text: string): string[] => text.split('\n').filter((line) => line !== '' && !line.startsWith('#'));
const nameOf = (line: string): string => line.slice(0, line.indexOf('{'));

const REPORT: EngineReport = {
  running: 2,
  waiting: 3,
  cacheUsage: 0.25,
  hostUsage: 0.5,
  diskUsage: 0,
  promptTokens: 40,
  generatedTokens: 5,
  preemptions: 1,
  nonFiniteOutputs: 0,
  prefixQueries: 40,
  prefixHits: 10,
  hostTokens: 8,
  diskTokens: 0,
  offloadFailures: 0,
  steps: [{ tokens: 45, rankSeconds: [0.005, 0.5] }],
  firstTokenSeconds: [0.9],
  interTokenSeconds: [0.02],
  finished: [
    {
      promptTokens: 40,
      maxTokens: 16,
      samples: [
        { reason: 'stop', tokens: 5 },
        { reason: 'abort', tokens: 3 },
      ],
      queueSeconds: 1,
      prefillSeconds: 2,
      decodeSeconds: 8,
    },
  ],
};

test('every series exists at zero from the start, with its labels', async () => {
  const metrics = newMetrics();
  const before = seriesOf(await metrics.render(false));
  expect(before.filter((line) => !line.endsWith(' 0')).map(nameOf)).toEqual(['vllm:cache_config_info']);
  expect(before.filter((line) => !line.includes('model_name="m",engine="0"'))).toEqual([]);
  metrics.record(REPORT);
  const identities = (lines: string[]): string[] => lines.map((line) => line.replace(/ \S+$/, '')).sort();
  expect(identities(seriesOf(await metrics.render(true)))).toEqual(identities(before));
});

test('reports reach the series, their old names, and bounds as vLLM prints them', async () => {
  const metrics = newMetrics();
  const rankMemory = [1, 2].map((weights) => ({ weights, cache: 7, activations: 8, graphs: 0 }));
  metrics.loaded({
    device: 'cpu',
    ranks: 2,
    vocabularySize: 9,
    maxModelLen: 9,
    maxNumSeqs: 4,
    pageSize: 64,
    cachePages: 5,
    rankMemory,
  });
  metrics.record(REPORT);
  metrics.record({ ...REPORT, drafts: [2, 0, 1].map((accepted) => ({ checked: 3, accepted })) });
  const text = (await metrics.render(true)).replace(/,?model_name="m",engine="0"/g, '').replaceAll('{,', '{');
  expect(seriesOf(text)).toEqual(
    expect.arrayContaining([
      'vllm:num_requests_waiting{} 3',
      'vllm:gpu_cache_usage_perc{} 0.25',
      'vllm:cache_config_info{block_size="64",num_gpu_blocks="5"} 1',
      'vllm:prompt_tokens_total{} 80',
      'vllm:spec_decode_num_drafts_total{} 3',
      'vllm:spec_decode_num_draft_tokens_total{} 9',
      'vllm:spec_decode_num_accepted_tokens_total{} 3',
      'vllm:spec_decode_num_accepted_tokens_per_pos_total{position="0"} 2',
      'vllm:spec_decode_num_accepted_tokens_per_pos_total{position="1"} 1',
      'vllm:gpu_prefix_cache_hits_total{} 20',
      'vllm:gpu_prefix_cache_hit_rate{} 0.25',
      'vllm:request_success_total{finished_reason="abort"} 2',
      'vllm:time_to_first_token_seconds_bucket{le="0.75"} 0',
      'vllm:time_to_first_token_seconds_bucket{le="1.0"} 2',
      'vllm:time_per_output_token_seconds_count{} 2',
      'vllm:request_time_per_output_token_seconds_sum{} 4',
      'vllm:e2e_request_latency_seconds_sum{} 22',
      'vllm:request_inference_time_seconds_sum{} 20',
      'vllm:request_prompt_tokens_bucket{le="2000.0"} 2',
      'vllm:request_max_num_generation_tokens_sum{} 10',
      'vllm:iteration_tokens_total_bucket{le="64.0"} 2',
      'octavo_rank_step_seconds_sum{rank="1"} 1',
      'octavo_rank_memory_bytes{rank="1",kind="weights"} 2',
      'octavo_engine_ready{} 1',
    ]),
  );
  expect(text.match(/^vllm:cache_config_info/gm)).toHaveLength(1);
});

test("a model's name stays one label, whatever it holds", async () => {
  const lines = seriesOf(await newMetrics('a"} 1\n\nb_bucket{le="1" \\').render(true));
  expect(lines.filter((line) => !line.includes(String.raw`model_name="a\"} 1\n\nb_bucket{le=\"1\" \\"`))).toEqual([]);
});

test('the dashboard and the alerts read only series that exist, and the docs list them all', async () => {
  const text = await newMetrics().render(true);
  const names = new Set(seriesOf(text).map(nameOf));
  const queries = [...dashboardQueries(), ...alertRules().map(({ expr }) => expr)];
  const used = queries.flatMap((query) => query.match(/(vllm:|octavo_)\w+/g) ?? []);
  expect(used.length).toBeGreaterThan(20);
  expect(used.filter((name) => !names.has(name))).toEqual([]);
  const docs = readFileSync(packagePath('docs/operations.md'), 'utf8');
  const families = [...names].map((name) => name.replace(/^vllm:|_(bucket|sum|count)$/g, ''));
  expect(families.filter((name) => !docs.includes(`\`${name}\``))).toEqual([]);
});
