import { writeFileSync } from 'node:fs';
import { packagePath } from '../src/package-root.js';
import { flagReference } from './flag-reference.js';

writeFileSync(packagePath('docs/flags.md'), flagReference());
