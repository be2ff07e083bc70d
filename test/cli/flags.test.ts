import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { flagReference } from '../../scripts/flag-reference.js';
import { parseFlags } from '../../src/cli/flags/parse.js';
import type { ServeArgs } from '../../src/cli/flags/serve-flags.js';
import { engineSettings, httpSettings, servingSettings } from '../../src/cli/settings.js';
import { off, optional } from '../../src/flags/flag.js';
import { size } from '../../src/flags/kinds.js';
import { Metadata } from '../../src/gguf/metadata.js';
import { packagePath } from '../../src/package-root.js';
import { DEMO_VOCABULARY } from '../support/text/demo.js';

const folder: string = mkdtempSync(join(tmpdir(), 'octavo-flags-'));
afterAll(() => rmSync(folder, { recursive: true }));

const flagsOf = (line: string): ServeArgs => parseFlags(line.split(' ')).flags;

function saved(content: string | Buffer, name = 'config.yaml'): string {
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}

test.each(['--tp 8', '-tp 8', '-tp=8', '--tensor-parallel-size=8', '--tensor_parallel_size 8', '--tensor-parallel 8'])(
  '%s sets the ranks',
  (line) => expect(flagsOf(line)).toEqual({ tensorParallelSize: 8 }),
);

test.each(Object.entries({ auto: 'f16', bfloat16: 'f16', fp8: 'fp8', fp8_e4m3: 'fp8', fp8_ds_mla: 'fp8' }))(
  '--kv-cache-dtype %s gives an %s cache',
  (name, format) => expect(engineSettings(flagsOf(`--kv-cache-dtype ${name}`), 'm').cache.format).toBe(format),
);

test.each<[string, ServeArgs]>([
  ['--dtype half m.gguf', { dtype: 'float16', model: 'm.gguf' }],
  [
    '--model m --no-enable-prefix-caching --enforce-eager',
    { model: 'm', enablePrefixCaching: false, enforceEager: true },
  ],
  ['--enforce-eager=false --max-logprobs -1', { enforceEager: false, maxLogprobs: -1 }],
  ['--max-model-len 25.6k --max-num-batched-tokens 1K', { maxModelLen: 25_600, maxNumBatchedTokens: 1024 }],
  ['--max-model-len -1 --kv-cache-memory-bytes 2GiB', { maxModelLen: 'auto', kvCacheMemoryBytes: 2 ** 31 }],
  ['--served-model-name a b --api-key k m.gguf', { servedModelName: ['a', 'b'], apiKey: ['k'], model: 'm.gguf' }],
  ['--allowed-origins ["http://a","http://b"]', { allowedOrigins: ['http://a', 'http://b'] }],
  [
    '--default-chat-template-kwargs {"a":1} --default-chat-template-kwargs.b_c.d=false',
    { defaultChatTemplateKwargs: { a: 1, b_c: { d: false } } },
  ],
  ['--enforce-eager off --no-enable-dbo=no m', { enforceEager: false, enableDbo: true, model: 'm' }],
  ['--api-key a --api-key=b m', { apiKey: ['a', 'b'], model: 'm' }],
  ['--api-key a -- -tp', { apiKey: ['a'], model: '-tp' }],
  ['m-00001-of-00002.gguf m-00002-of-00002.gguf', { model: 'm-00001-of-00002.gguf' }],
])('%s is understood', (line, expected) => expect(flagsOf(line)).toEqual(expected));

test('a command copied from vLLM runs, with a line for each flag that has no effect', () => {
  const line = 'm --trust-remote-code -q gguf -pp 1 --enable-auto-tool-choice -O3 --tool-call-parser glm47';
  const names = parseFlags(line.split(' ')).notices.map((notice) => /^--(\S+) has no effect: /.exec(notice)?.[1]);
  expect(names.sort().join(' ')).toBe(
    'enable-auto-tool-choice optimization-level pipeline-parallel-size quantization trust-remote-code',
  );
});

test.each([
  ['--tensor-paralel-size 8', /unknown: did you mean --tensor-parallel-size\?/],
  ['--max-len 8', /did you mean --max-/],
  ['--zzzzzzzz', /--help/],
  ['--max-num 8', /could be --max-num-seqs or/],
  ['--tp 17', /from 1 to 16, not "17"/],
  ['--tp 0', /from 1 to 16, not "0"/],
  ['--block-size 48', /power of two/],
  ['--max-num-seqs 4097', /from 1 to 4096/],
  ['--max-num-batched-tokens 2M', /from 1 to 1048576/],
  ['--port --host a', /--port needs a value/],
  ['--port', /--port needs a value/],
  ['--port 80.5', /whole number/],
  ['--gpu-memory-utilization 92', /at most 1/],
  ['--dtype fp4', /one of auto, float16/],
  ['--port.a 1', /no keys/],
  ['--api-key=', /none empty$/],
  ['a.gguf b.gguf', /one model/],
  ['--kv-cache-dtype fp8_e5m2', /--kv-cache-dtype.*fp8_e5m2/],
  ['-pp 2', /--pipeline-parallel-size 2 is not supported/],
  ['--enable-lora', /--enable-lora is not supported/],
  ['--config /no/such.yaml', /config file \/no\/such.yaml does not exist/],
])('%s is refused', (line, message) => expect(() => flagsOf(line)).toThrow(message));

const YAML =
  'tensor-parallel-size: 8\napi-key: 007\nenforce-eager: true\ndefault-chat-template-kwargs:\n  thinking: false\n';
const JSON_FORM = {
  tp: 8,
  api_key: ['007'],
  enforce_eager: true,
  default_chat_template_kwargs: '{"thinking": false}',
  port: null,
};

test.each<[string, string | Buffer]>([
  ['YAML', YAML],
  ['a BOM and CRLF', `\ufeff${YAML.replaceAll('\n', '\r\n')}`],
  ['UTF-16', Buffer.from(`\ufeff${YAML}`, 'utf16le')],
  ['big-endian UTF-16', Buffer.from(`\ufeff${YAML}`, 'utf16le').swap16()],
  ['no-break spaces', YAML.replaceAll(' ', '\u00a0')],
  [
    'flag spellings',
    '---\n--TP: "8"\napi_key:\n- 007\nenforce-eager: yes\ndefault-chat-template-kwargs.thinking: false\nport:\n',
  ],
  ['JSON with tabs and a comment', `// For the big machine\n${JSON.stringify(JSON_FORM, null, '\t')}`],
])('a config file in %s gives the same flags', (_, content) => {
  const config = saved(content);
  expect(flagsOf(`--config ${config}`)).toEqual({
    config,
    tensorParallelSize: 8,
    apiKey: ['007'],
    enforceEager: true,
    defaultChatTemplateKwargs: { thinking: false },
  });
});

test.each([
  ['max_model_length: 8', /key in .* "max_model_length" is unknown: did you mean "max-model-len"/],
  ['tp: 2\ntensor_parallel_size: 4', /one flag twice/],
  ['port: [1', /not valid YAML or JSON: .*line 1/],
  ['port: *nothing', /not valid YAML or JSON/],
  ['\n', /is empty/],
  ['api-key:', /"api-key" in .* has no value/],
  ['- a', /"name: value" pairs/],
  ['port: eighty', /"port" in .* must be a whole number/],
  ['enable-sleep-mode: true', /--enable-sleep-mode is not supported/],
])('the config %j is refused', (content, message) => {
  expect(() => flagsOf(`--config ${saved(content)}`)).toThrow(message);
});

test.each([
  ['Latin-1', Buffer.from('port: 1\nserved-model-name: caf\u00e9', 'latin1'), 2],
  ['UTF-16 with no byte order mark', Buffer.from(YAML, 'utf16le'), 1],
])('a file in %s is refused, not misread', (_, content, line) => {
  expect(() => flagsOf(`--config ${saved(content)}`)).toThrow(`on line ${line}: save it as UTF-8`);
});

test("a command's own flags have the same spellings, and stay apart from those of serve", () => {
  const own = { gpuMemory: optional(size(), 'none', ''), json: off('') };
  expect(parseFlags('--json m --gpu_memory 1K --gpu-memory-util 0.5'.split(' '), 'inspect', own)).toEqual({
    flags: { model: 'm', gpuMemoryUtilization: 0.5 },
    own: { json: true, gpuMemory: 1024 },
    notices: [],
  });
  expect(() => parseFlags(['--zzzzzzzz'], 'inspect', own)).toThrow('"octavo inspect --help"');
});

test('the command line beats the shipped config, and flags become engine configs', () => {
  const config = packagePath('configs/glm-5-8x-rtx-pro-6000.yaml');
  const flags = flagsOf(
    `--tp 3 --config ${config} --devices 0,0,1 --seed 9007199254740993 --num-gpu-blocks-override 9`,
  );
  expect(engineSettings(flags, 'm', DEMO_VOCABULARY)).toMatchObject({
    parallel: { tensorParallelSize: 3, devices: [0, 0, 1], enableDbo: true },
    model: { dtype: 'float16', maxModelLen: 'auto', seed: 9007199254740993n },
    cache: { numGpuBlocksOverride: 9, enablePrefixCaching: true },
  });
});

test('sampling defaults come from the model or a file, under the override', () => {
  const metadata = new Metadata(
    new Map([
      ['general.sampling.top_p', Math.fround(0.95)],
      ['general.sampling.temp', 1],
    ]),
  );
  const defaults = (line: string): unknown => servingSettings(flagsOf(line), 'm', metadata).sampling;
  expect(defaults('--override-generation-config.temperature 0.6')).toEqual({ temperature: 0.6, top_p: 0.95 });
  expect(defaults('--override-generation-config.thinking_token_budget 9')).toMatchObject({ thinking_token_budget: 9 });
  expect(defaults('--generation-config vllm')).toEqual({});
  saved('{"do_sample": true, "top_k": 20, "min_p": null}', 'generation_config.json');
  expect(defaults(`--generation-config ${folder}`)).toEqual({ top_k: 20 });
  expect(() => defaults('--override-generation-config {"top_p":7}')).toThrow(/top_p is 7/);
  expect(() => defaults('--override-generation-config {"temprature":1}')).toThrow(/did you mean "temperature"/);
});

test('a chat template is a file or text, and a key may come from the environment', () => {
  const template = (given: string): unknown =>
    servingSettings({ chatTemplate: given }, 'm', new Metadata(new Map())).chatTemplate;
  expect([template(saved('\ufeffa\r\n{{ b }}\r\n')), template('{{ c }}')]).toEqual(['a\n{{ b }}', '{{ c }}']);
  expect(() => template('missing.jinja')).toThrow(/missing.jinja does not exist/);
  expect(httpSettings({ rootPath: 'llm/' }, { VLLM_API_KEY: 'k\n' })).toMatchObject({
    apiKey: ['k'],
    rootPath: '/llm',
  });
  expect(() => httpSettings({ sslCertfile: saved('no key') }, {})).toThrow(/not a key and its certificate/);
});

test('docs/flags.md is what "npm run docs:flags" writes', () => {
  expect(readFileSync(packagePath('docs/flags.md'), 'utf8')).toBe(flagReference());
});
