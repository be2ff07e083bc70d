import { UserError } from '../../errors.js';
import { deepseek2 } from './deepseek2.js';
import { deepseek32 } from './deepseek32.js';
import { glmDsa } from './glm-dsa.js';
import { glm4moe } from './glm4moe.js';
import { glm5Next } from './glm5-next.js';
import type { Architecture } from './hparams.js';
import { llama } from './llama.js';
import { qwen3 } from './qwen3.js';
import { qwen3moe } from './qwen3moe.js';

/** By `general.architecture`. */
const ARCHITECTURES: ReadonlyMap<string, Architecture> = new Map(
  Object.entries({
    'glm-dsa': glmDsa,
    'glm5-next': glm5Next,
    glm5next: glm5Next,
    deepseek2,
    deepseek32,
    llama,
    qwen3,
    qwen3moe,
    glm4moe,
  }),
);

export function architectureNamed(name: string): Architecture {
  const architecture = ARCHITECTURES.get(name);
  if (architecture) return architecture;
  const served = [...ARCHITECTURES.keys()].join(', ');
  throw new UserError(`the architecture ${JSON.stringify(name)} is not supported; these are: ${served}`);
}
