// The Hugging Face client's own environment variables, so that both use one cache and one login.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { UserError } from '../errors.js';
import { expandHome, userCacheFolder } from '../paths.js';

export interface HubSettings {
  /** With no slash at its end. */
  readonly endpoint: string;
  readonly token: string | undefined;
  readonly cache: string;
  readonly offline: boolean;
}

function savedToken(path: string): string | undefined {
  try {
    return readFileSync(path, 'utf8');
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
    throw new UserError(`the hub token in ${path} cannot be read: set HF_TOKEN, or mend the file's permissions`);
  }
}

export function hubSettings(env: NodeJS.ProcessEnv, cache?: string): HubSettings {
  const home = expandHome(env.HF_HOME || join(userCacheFolder(env), 'huggingface'));
  const endpoint = (env.HF_ENDPOINT || 'https://huggingface.co').trim().replace(/\/+$/, '');
  if (!/^https?:\/\//.test(endpoint) || !URL.canParse(endpoint)) {
    throw new UserError(`HF_ENDPOINT is ${JSON.stringify(endpoint)}, and should start with https:// or http://`);
  }
  const token = (
    env.HF_TOKEN ||
    env.HUGGING_FACE_HUB_TOKEN ||
    savedToken(expandHome(env.HF_TOKEN_PATH || join(home, 'token')))
  )?.trim();
  if (token && /[^!-~]/.test(token))
    throw new UserError('the hub token holds a space or a character that is not ASCII');
  return {
    endpoint,
    token: token || undefined,
    cache: expandHome(cache || env.HF_HUB_CACHE || env.HUGGINGFACE_HUB_CACHE || join(home, 'hub')),
    offline: /^(1|on|yes|true)$/i.test(env.HF_HUB_OFFLINE || env.TRANSFORMERS_OFFLINE || ''),
  };
}
