import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { tokenizerJson } from '../../src/text/tokenizer.js';
import { Vocabulary } from '../../src/text/vocabulary.js';
import { DEMO_VOCABULARY } from '../support/text/demo.js';
import { run } from './programs.js';

const REQUESTS = 8;
const OUTPUT_TOKENS = 24;

export async function checkGuidellm(url: string, folder: string): Promise<string> {
  // It makes its prompts with a Hugging Face tokenizer.
  const tokenizer = join(folder, 'tokenizer');
  mkdirSync(tokenizer);
  writeFileSync(join(tokenizer, 'tokenizer.json'), tokenizerJson(new Vocabulary(DEMO_VOCABULARY)));
  writeFileSync(join(tokenizer, 'tokenizer_config.json'), '{"tokenizer_class": "PreTrainedTokenizerFast"}');
  for (const route of ['/v1/completions', '/v1/chat/completions']) {
    const { code, output } = await run(folder, 'guidellm', [
      ...['run', '--backend', `kind=openai_http,target=${url},request_format=${route}`, '--disable-progress'],
      ...['--profile', 'kind=concurrent,streams=2', '--constraint', `kind=max_requests,count=${REQUESTS}`],
      ...['--data', `kind=synthetic_text,prompt_tokens=48,output_tokens=${OUTPUT_TOKENS}`],
      ...['--tokenizer', `kind=huggingface_auto,model=${tokenizer}`, '--output', 'kind=json,path=report.json'],
    ]);
    assert.equal(code, 0, output);
    const [{ metrics }] = JSON.parse(readFileSync(join(folder, 'report.json'), 'utf8')).benchmarks;
    assert.deepEqual([metrics.request_totals.successful, metrics.request_totals.errored], [REQUESTS, 0], output);
    assert.equal(metrics.output_token_count.successful.mean, OUTPUT_TOKENS);
    assert.ok(metrics.time_to_first_token_ms.successful.min > 0);
  }
  return `${REQUESTS} requests of exactly ${OUTPUT_TOKENS} tokens on each of two routes`;
}
