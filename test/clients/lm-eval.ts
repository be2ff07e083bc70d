import assert from 'node:assert/strict';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { run } from './programs.js';

/** The demo model knows these, so every score must be perfect. */
const CAPITALS = { France: 'Paris', Japan: 'Tokyo', Peru: 'Lima', Kenya: 'Nairobi', Iceland: 'Reykjavík' };

const TASKS = {
  // Sums the prompt logprobs of each choice.
  choose: {
    output_type: 'multiple_choice',
    doc_to_choice: Object.values(CAPITALS),
    doc_to_target: 'index',
    metric: 'acc',
  },
  // Needs each scored token to equal the best one's logprob exactly.
  greedy: { output_type: 'loglikelihood', doc_to_target: ' {{city}}', metric: 'acc' },
  generate: {
    output_type: 'generate_until',
    doc_to_target: ' {{city}}',
    generation_kwargs: { until: ['.'] },
    metric: 'exact_match',
  },
};

export async function checkLmEval(url: string, folder: string): Promise<string> {
  const rows = Object.entries(CAPITALS).map(([country, city], index) => JSON.stringify({ country, city, index }));
  writeFileSync(join(folder, 'capitals.jsonl'), rows.join('\n'));
  for (const [task, { metric, ...fields }] of Object.entries(TASKS)) {
    const data = {
      dataset_path: 'json',
      dataset_kwargs: { data_files: { test: 'capitals.jsonl' } },
      test_split: 'test',
    };
    const config = {
      task,
      ...data,
      doc_to_text: 'The capital of {{country}} is',
      metric_list: [{ metric }],
      ...fields,
    };
    writeFileSync(join(folder, `${task}.yaml`), stringify(config));
  }
  const { code, output } = await run(folder, 'lm_eval', [
    ...['--model', 'local-completions', '--model_args', `model=demo,base_url=${url}/v1/completions,max_retries=1`],
    ...['--include_path', '.', '--tasks', Object.keys(TASKS).join(), '--batch_size', '4', '--output_path', 'scores'],
  ]);
  assert.equal(code, 0, output);
  const [file = ''] = readdirSync(join(folder, 'scores/demo'));
  const { results } = JSON.parse(readFileSync(join(folder, 'scores/demo', file), 'utf8'));
  for (const [task, { metric }] of Object.entries(TASKS)) assert.equal(results[task][`${metric},none`], 1, output);
  return `${Object.keys(TASKS).length} tasks of ${rows.length} questions, all right`;
}
