import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { readReference } from '../support/conformance/check-logprobs.js';
import { modelPath } from '../support/conformance/synth-model.js';
import { FULL } from '../support/kernels.js';
import { ALL_MODELS } from './runs.js';

test.each(FULL ? ALL_MODELS : ['every-type', 'every-iq'])(
  '%s is the very file that its reference was made from',
  (name) => {
    const digest = createHash('sha256').update(readFileSync(modelPath(name)));
    expect(digest.digest('hex')).toBe(readReference(name).sha256);
  },
);
