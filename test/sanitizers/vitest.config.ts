// Used by run.ts. Set here, the sanitizer's runtime reaches the processes that run tests, and spares vitest's own.
import { fileURLToPath } from 'node:url';
import { defineConfig } from 'vitest/config';
import usual from '../../vitest.config.js';

process.env.LD_PRELOAD = process.env.OCTAVO_TEST_RUNTIME;
process.env.NODE_OPTIONS = `--import=${new URL('preload.mjs', import.meta.url).href}`;

export default defineConfig({ ...usual, root: fileURLToPath(new URL('../..', import.meta.url)) });
