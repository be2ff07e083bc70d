import { cpSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { type EngineArgs, engineConfig } from '../../src/engine/config/config.js';
import { startEngine } from '../../src/engine/start.js';
import type { Engine, EngineReport } from '../../src/engine/types.js';
import { packagePath } from '../../src/package-root.js';
import { temporaryFolder } from '../support/temporary.js';

export const DEMO = packagePath('demo');

export const answers = JSON.parse(readFileSync(join(DEMO, 'answers.json'), 'utf8')) as {
  completions: { promptIds: number[]; outputIds: number[] }[];
  chats: { request: object; promptIds: number[] }[];
};

/** `<|endoftext|>`, `<|user|>` and `<|observation|>`. */
export const END_TOKENS = [1000, 1004, 1006];

export function demoWithTopK(topK: number): string {
  const folder = temporaryFolder();
  cpSync(DEMO, folder, { recursive: true });
  const path = join(folder, readdirSync(folder).find((name) => name.includes('00001-of')) as string);
  const bytes = readFileSync(path);
  const key = 'attention.indexer.top_k';
  // The key is followed by its type, and then by its value.
  bytes.writeUInt32LE(topK, bytes.indexOf(key) + key.length + 4);
  writeFileSync(path, bytes);
  return folder;
}

export interface Observed {
  readonly engine: Engine;
  readonly drafts: NonNullable<EngineReport['drafts']>[number][];
  readonly notices: string[];
}

/** Serves the demo on the CPU unless told otherwise, until the test ends. */
export async function observedEngine(options: Partial<EngineArgs>): Promise<Observed> {
  const drafts: Observed['drafts'] = [];
  const notices: string[] = [];
  const engine = await startEngine(
    engineConfig({ modelPath: DEMO, device: 'cpu', dtype: 'float16', threads: 1, maxModelLen: 128, ...options }),
    {
      notice: (_, message) => notices.push(message),
      loading: () => {},
      report: (report) => drafts.push(...(report.drafts ?? [])),
      died: () => {},
    },
  );
  onTestFinished(() => engine.close());
  return { engine, drafts, notices };
}

/** Of the drafts at `place` whose predecessors were accepted. */
export function acceptanceAt(place: number, { drafts }: Observed): number {
  const tried = drafts.filter(({ checked, accepted }) => checked > place && accepted >= place);
  return tried.filter(({ accepted }) => accepted > place).length / tried.length;
}
