// llama.cpp, through node-llama-cpp's prebuilt binaries, which choose the best instruction set as they load.
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { packagePath } from '../../src/package-root.js';
import { cpuSeconds } from '../processes.js';
import { type Arrival, type Contender, STREAM_CONTEXT, STREAMS, TOP_K } from './workload.js';

export const PEER_VERSION = '3.22.3';

// The package is not among our dependencies, so this is the part of its interface that is used here.
interface Sequence {
  evaluate(prompt: number[], options: object): AsyncGenerator<number, void>;
  clearHistory(): Promise<void>;
}

interface Llama {
  loadModel(options: object): Promise<{ createContext(options: object): Promise<{ getSequence(): Sequence }> }>;
  dispose(): Promise<void>;
}

interface Package {
  getLlama(options: object): Promise<Llama>;
}

interface Setup {
  readonly modelPath: string;
  readonly threads: number;
  readonly flashAttention: boolean;
  readonly context: number;
}

/** llama.cpp's own default. */
const BATCH_SIZE = 512;

/** Installs the peer into the build folder on first use, without its builds for GPUs. */
export async function installPeer(): Promise<Package> {
  const folder = packagePath(`.build/peer-${PEER_VERSION}`);
  if (!existsSync(join(folder, 'package-lock.json'))) {
    mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, 'package.json'), '{ "private": true }\n');
    const names = ['node-llama-cpp', `@node-llama-cpp/linux-${process.arch}`].map((name) => `${name}@${PEER_VERSION}`);
    const flags = ['--prefix', folder, '--ignore-scripts', '--omit=optional', '--no-audit', '--no-fund'];
    execFileSync('npm', ['install', ...flags, ...names], { stdio: 'inherit' });
  }
  return import(pathToFileURL(createRequire(join(folder, 'package.json')).resolve('node-llama-cpp')).href);
}

export async function withPeer<T>(
  peer: Package,
  { modelPath, threads, flashAttention, context }: Setup,
  use: (contender: Contender) => Promise<T>,
): Promise<T> {
  // Any other `maxThreads` is split between the two contexts, even while one is idle. Each context sets its own.
  const llama = await peer.getLlama({ gpu: false, build: 'never', maxThreads: 0, logLevel: 'error' });
  try {
    const model = await llama.loadModel({ modelPath });
    const openSequences = async (sequences: number, contextSize: number): Promise<Sequence[]> => {
      const opened = await model.createContext({
        sequences,
        contextSize,
        batchSize: BATCH_SIZE,
        threads,
        flashAttention,
      });
      return Array.from({ length: sequences }, () => opened.getSequence());
    };
    // A lone stream has a context of its own, so that it pays nothing for the others' cache.
    const [one, many] = [await openSequences(1, context), await openSequences(STREAMS, STREAM_CONTEXT)];
    return await use({
      cpuSeconds: () => cpuSeconds(process.pid),
      async generate(prompts, tokens, temperature, onFirstTokens) {
        const sequences = prompts.length === 1 ? one : many;
        const sampling = { temperature, topK: TOP_K, topP: 1, yieldEogToken: true };
        const generators = prompts.map((prompt, i) =>
          (sequences[i] as Sequence).evaluate(prompt, { ...sampling, seed: i + 1 }),
        );
        const streams = prompts.map((): Arrival[] => []);
        // Asking all in one tick puts them in one batch.
        for (let step = 0; step < tokens; step++) {
          const results = await Promise.all(generators.map((generator) => generator.next()));
          const time = performance.now();
          for (const [i, result] of results.entries())
            if (!result.done) streams[i]?.push({ token: result.value, time });
          if (step === 0) onFirstTokens?.();
        }
        for (const generator of generators) await generator.return();
        for (const sequence of sequences) await sequence.clearHistory();
        return streams;
      },
    });
  } finally {
    await llama.dispose();
  }
}
