import { loadRank } from './rank.js';
import { runWorker } from './run.js';

runWorker(loadRank);
