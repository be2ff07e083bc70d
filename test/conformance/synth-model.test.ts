import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { FULL } from '../support/kernels.js';
import { readReference } from './check-logprobs.js';
import { ALL_MODELS } from './runs.js';
import { modelPath } from './synth-model.js';

test.each(FULL ? ALL_MODELS : ['every-type', 'every-iq'])(
  '%s is the very file that its reference was made from',
  (name) => {
    const digest = createHash('sha256').update(readFileSync(modelPath(name)));
    expect(digest.digest('hex')).toBe(readReference(name).sha256);
  },
);
