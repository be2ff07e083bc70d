import { homedir } from 'node:os';
import { join } from 'node:path';

/** No shell expands a path in a config file, in a service's environment, or after `=`. */
export const expandHome = (path: string): string => path.replace(/^~(?=\/|$)/, () => homedir());

export const userCacheFolder = (env: NodeJS.ProcessEnv): string => env.XDG_CACHE_HOME || join(homedir(), '.cache');
