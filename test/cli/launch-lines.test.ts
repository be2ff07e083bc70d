// Launch lines with the flags of vLLM's recipes and of the RTX PRO 6000 community, and lines of other engines.
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { parseFlags } from '../../src/cli/flags/parse.js';
import { send } from '../api/harness.js';
import { readSpec, sizeIn } from '../support/conformance/model-spec.js';
import { modelPath, writeModel } from '../support/conformance/synth-model.js';
import { FULL } from '../support/kernels.js';
import { startServer } from '../support/server.js';
import { temporaryFolder } from '../support/temporary.js';

const TOOLS = '--enable-auto-tool-choice --tool-call-parser';
const wordsOf = (line: string): string[] => line.trim().split(/\s+/);

/** The family, a seeded model of its shape, the words after the model, and a line of the log. */
const LINES: readonly (readonly [string, string, string, RegExp])[] = [
  [
    'GLM-4.7-Flash',
    'glm47-flash',
    `--tensor-parallel-size 4 --speculative-config.method mtp --speculative-config.num_speculative_tokens 1
     ${TOOLS} glm47 --reasoning-parser glm45 --served-model-name glm-4.7-flash`,
    /--enable-auto-tool-choice has no effect/,
  ],
  [
    'GLM-4.5',
    'glm45',
    `--tensor-parallel-size 8 ${TOOLS} glm45 --reasoning-parser glm45 --async-scheduling -cc.pass_config.fuse_allreduce_rms=False`,
    /--compilation-config has no effect/,
  ],
  [
    'GLM-5',
    'glm5-small',
    `--tensor-parallel-size 8 --speculative-config.method mtp --speculative-config.num_speculative_tokens 3
     ${TOOLS} glm47 --reasoning-parser glm45 --chat-template-content-format=string --served-model-name glm-5-fp8`,
    /--enable-auto-tool-choice has no effect/,
  ],
  [
    'GLM-5.1 on RTX PRO 6000',
    'glm5-sparse',
    `--served-model-name GLM-5 --trust-remote-code --tensor-parallel-size 8 --decode-context-parallel-size 4
     --dcp-comm-backend ag_rs --dcp-kv-cache-interleave-size 1 --enable-chunked-prefill --enable-prefix-caching
     --load-format fastsafetensors --async-scheduling --gpu-memory-utilization 0.865 --max-num-batched-tokens 8192
     --max-num-seqs 64 --mm-processor-cache-gb 0 --mm-encoder-tp-mode weights --attention-backend B12X_MLA_SPARSE
     --moe-backend b12x --kv-cache-dtype fp8 ${TOOLS} glm47 --reasoning-parser glm45 --max-cudagraph-capture-size 256
     --hf-overrides {"use_index_cache":true,"index_topk_pattern":"FFSFSSSFSSFFFSSSFFFSFSSSSSSFFSFFSFFSSFFFFFFSFFFFF"}
     --speculative-config {"model":"someone/GLM-5.1-MTP","method":"mtp","num_speculative_tokens":3,"rejection_sample_method":"probabilistic","moe_backend":"b12x"}`,
    /--speculative-config has no use for model, rejection_sample_method, moe_backend/,
  ],
  [
    'GLM-5.3-Flash',
    'glm5-next-small',
    `--tensor-parallel-size 4 --kv-cache-dtype fp8 --mamba-cache-mode align --linear-backend b12x --prefill-compute-share 0.4
     --no-enable-flashinfer-autotune --kernel-config {"enable_cutedsl_warmup":false} --cp-kv-cache-interleave-size 4
     --speculative-config {"method":"mtp","num_speculative_tokens":3} ${TOOLS} glm47 --reasoning-parser glm45`,
    /--mamba-cache-mode has no effect/,
  ],
  [
    'DeepSeek-R1',
    'deepseek3',
    '--trust-remote-code --data-parallel-size 8 --enable-expert-parallel --block-size 1',
    /--data-parallel-size 8 is served as --tp 8 with -dcp 8/,
  ],
  [
    'DeepSeek-V3.2',
    'deepseek32',
    `-dp 4 -tp 2 --enable-expert-parallel --tokenizer-mode deepseek_v32 ${TOOLS} deepseek_v32 --reasoning-parser deepseek_v3`,
    /--data-parallel-size 4 is served as --tp 8 with -dcp 4/,
  ],
  [
    'Kimi-K2',
    'kimi-k2',
    `--tensor-parallel-size 8 --decode-context-parallel-size 8 ${TOOLS} kimi_k2 --reasoning-parser kimi_k2 --trust-remote-code`,
    /--trust-remote-code has no effect/,
  ],
  [
    'Qwen3-Coder',
    'qwen3moe',
    `--enable-expert-parallel --data-parallel-size 8 ${TOOLS} qwen3_coder`,
    /--data-parallel-size 8 is served as --tp 8 with -dcp 1/,
  ],
  [
    'Llama 3.3',
    'llama3',
    `--tensor-parallel-size 2 --kv-cache-dtype fp8 --no-enable-prefix-caching --async-scheduling --max-num-batched-tokens 8192
     --compilation-config {"pass_config":{"fuse_attn_quant":true}}`,
    /--compilation-config has no effect/,
  ],
];

test.each(LINES)("%s's flags are taken", (_, __, line) => {
  expect(parseFlags(['m.gguf', ...wordsOf(line)]).notices).not.toEqual([]);
});

/** With an MTP block where the line drafts with one, as the published model has. */
function fileFor(model: string, line: string): string {
  const spec = readSpec(model);
  if (!line.includes('mtp') || sizeIn(spec, 'nextn_predict_layers') > 0) return modelPath(model);
  const metadata = { ...spec.metadata, nextn_predict_layers: 1, block_count: sizeIn(spec, 'block_count') + 1 };
  const path = join(temporaryFolder(), 'model.gguf');
  writeModel({ ...spec, metadata }, path);
  return path;
}

// The virtual GPU would take minutes to capture these graphs, so the machine has none.
test.each(LINES.filter(([family]) => FULL || /RTX|R1/.test(family)))(
  "%s's line serves",
  async (_, model, line, log) => {
    const server = await startServer([fileFor(model, line), ...wordsOf(line)], {
      LD_LIBRARY_PATH: '',
      CUDA_VISIBLE_DEVICES: '',
    });
    onTestFinished(async () => void (await server.stop()));
    const { json } = await send(`${server.url}/v1/completions`, { prompt: 'ab', max_tokens: 2, ignore_eos: true });
    expect(json).toMatchObject({ usage: { completion_tokens: 2 } });
    expect(server.output()).toMatch(log);
  },
);

function refusalOf(line: string): string[] {
  try {
    parseFlags(wordsOf(line));
    return [];
  } catch (error) {
    return (error as Error).message.split(/\n */);
  }
}

test.each([
  [
    '-m m.gguf -c 8192 --temp 0.6 -fa on -ngl 99 --port 81 -ctk q8_0 --jinja -a glm',
    'm.gguf --max-model-len 8192 --override-generation-config.temperature 0.6 --port 81 --kv-cache-dtype fp8 --served-model-name glm',
  ],
  ['m.gguf -fa --ctx-size=0 -ts 1,1,0,1', 'm.gguf --max-model-len auto --tp 3'],
  [
    '--model-path org/m --tp-size 8 --mem-fraction-static 0.85 --speculative-algorithm EAGLE --speculative-num-steps 3 --speculative-eagle-topk 1',
    'org/m --tp 8 --gpu-memory-utilization 0.85 --speculative-config.method mtp --speculative-config.num_speculative_tokens 3',
  ],
  ['m.gguf --enable-lora --tp 2 -pp 2', 'm.gguf --tp 2'],
])('%s ends with a line that is taken', (line, ours) => {
  expect(refusalOf(line).at(-1)).toBe(`octavo serve ${ours}`);
  expect(refusalOf(ours)).toEqual([]);
});

test('all problems are told at once, and no secret with them', () => {
  expect(refusalOf('m.gguf --tp 99 --max-modle-len 8 --temp 1 --enable-lora --api-key hush')).toEqual([
    '4 problems:',
    expect.stringContaining('--tensor-parallel-size must be'),
    expect.stringContaining('did you mean --max-model-len?'),
    "--temp is llama-server's: use --override-generation-config.temperature 1",
    expect.stringContaining('--enable-lora is not supported'),
    'Octavo would take:',
    'octavo serve m.gguf --override-generation-config.temperature 1 --api-key SECRET',
  ]);
});
