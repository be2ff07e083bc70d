import { homedir } from 'node:os';

/** No shell expands a path in a config file, in a service's environment, or after `=`. */
export const expandHome = (path: string): string => path.replace(/^~(?=\/|$)/, () => homedir());
