// `--profiler-config`, in vLLM's words.

import { JsonConfig } from '../../flags/json-config.js';
import type { JsonObject } from '../../flags/kinds.js';
import { expandHome } from '../../paths.js';
import type { ProfileSettings } from '../types.js';

const KEYS = ['profiler', 'torch_profiler_dir', 'torch_profiler_use_gzip', 'delay_iterations', 'max_iterations'];

/** These say what PyTorch records besides its operations. */
const WITHOUT_EFFECT = /^(torch_profiler_\w+|ignore_frontend)$/;

/** GLM-5 on eight ranks gives 8,000 events a step, and a viewer opens a few million. */
const DEFAULT_STEPS = 500;

export function readProfilerConfig(config: JsonObject): ProfileSettings | undefined {
  const keys: JsonConfig = new JsonConfig('profiler-config', config);
  keys.requireKnownKeys(KEYS, WITHOUT_EFFECT);
  const { profiler = 'torch', torch_profiler_dir: folder, torch_profiler_use_gzip: gzip = true } = config;
  if (profiler === null) return undefined;
  if (profiler !== 'torch')
    keys.refuse(`has the profiler ${JSON.stringify(profiler)}; only "torch", for a trace file, is supported`);
  if (typeof folder !== 'string' || folder === '') keys.refuse('needs a folder for torch_profiler_dir');
  if (typeof gzip !== 'boolean') keys.refuse('needs true or false for torch_profiler_use_gzip');
  return {
    folder: expandHome(folder),
    delaySteps: keys.wholeNumber('delay_iterations', 0, 2 ** 30) ?? 0,
    maxSteps: keys.wholeNumber('max_iterations', 0, 2 ** 30) || DEFAULT_STEPS,
    gzip,
  };
}
