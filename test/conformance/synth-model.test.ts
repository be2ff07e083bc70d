import { createHash } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { FULL } from '../support/kernels.js';
import { readReference } from './check-logprobs.js';
import { modelPath } from './synth-model.js';

const all = readdirSync(new URL('expected', import.meta.url)).map((file) => file.replace('.json', ''));

test.each(FULL ? all : ['every-type', 'every-iq'])('%s is the very file that its reference was made from', (name) => {
  const digest = createHash('sha256').update(readFileSync(modelPath(name)));
  expect(digest.digest('hex')).toBe(readReference(name).sha256);
});
