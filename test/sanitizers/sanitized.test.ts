// Only under run.ts.
import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { packagePath } from '../../src/package-root.js';
import { addon } from '../support/kernels.js';
import { startServer } from '../support/server.js';

const sanitized = process.env.OCTAVO_TEST_ADDON;

describe.runIf(sanitized)('under a sanitizer', () => {
  test('the addon is the instrumented one', () => {
    expect(addon.hasCuda).toBe(false);
    expect(readFileSync('/proc/self/maps', 'utf8')).toContain(sanitized);
    expect(readFileSync(sanitized as string, 'latin1')).toMatch(/__asan_report_load|__tsan_read/);
  });

  test('two ranks of three threads serve the demo', async () => {
    const server = await startServer([
      packagePath('demo'),
      '--device',
      'cpu',
      '--tp',
      '2',
      '--threads',
      '3',
      '--max-num-seqs',
      '2',
    ]);
    const body = JSON.stringify({ prompt: 'The capital of France is', max_tokens: 2, temperature: 0 });
    const headers = { 'content-type': 'application/json' };
    const reply = await (await fetch(`${server.url}/v1/completions`, { method: 'POST', headers, body })).text();
    await server.stop();
    expect(reply).toContain('Paris');
  });
});
