// The real HTTP server and the demo model's tokenizer and template, over a scripted engine.
import { Writable } from 'node:stream';
import type { FastifyInstance } from 'fastify';
import { pino } from 'pino';
import { HTTP_FLAGS, REQUEST_FLAGS } from '../../src/api/flags.js';
import { Metrics } from '../../src/api/metrics.js';
import { Preparer } from '../../src/api/prepare/preparer.js';
import { buildServer } from '../../src/api/server.js';
import type { HttpSettings, ServingSettings } from '../../src/api/settings.js';
import { resolve } from '../../src/flags/flag.js';
import type { VocabularyData } from '../../src/text/vocabulary.js';
import { DEMO_TEMPLATE, DEMO_VOCABULARY } from '../support/text/demo.js';
import { type Script, ScriptedEngine } from './scripted-engine.js';

export interface HarnessOptions {
  readonly settings?: Partial<ServingSettings>;
  readonly http?: Partial<HttpSettings>;
  readonly vocabulary?: VocabularyData;
  readonly maxModelLen?: number;
}

/** Parsed JSON, which a test reaches into freely. */
export type Json = ReturnType<typeof JSON.parse>;

export interface Reply {
  readonly status: number;
  readonly headers: Headers;
  readonly text: string;
  /** The body, or for a stream the data of each event but `[DONE]`. */
  readonly json: Json;
}

export async function send(url: string, body?: unknown, headers: Record<string, string> = {}): Promise<Reply> {
  const response = await fetch(url, {
    method: body === undefined ? 'GET' : 'POST',
    headers: { 'content-type': 'application/json', ...headers },
    body: typeof body === 'string' ? body : JSON.stringify(body),
  });
  const text = await response.text();
  const type = response.headers.get('content-type') ?? '';
  const events = [...text.matchAll(/^data: (?!\[DONE\])([^\n]*)\n\n/gm)].map(([, data]) => JSON.parse(data as string));
  const json = type.includes('event-stream') ? events : type.includes('json') ? JSON.parse(text) : undefined;
  return { status: response.status, headers: response.headers, text, json };
}

export class Harness {
  readonly engine: ScriptedEngine;
  readonly preparer: Preparer;
  loading = false;
  log = '';
  url = '';
  private app: FastifyInstance | undefined;

  constructor(private readonly options: HarnessOptions = {}) {
    const { vocabulary = DEMO_VOCABULARY, maxModelLen = 2048 } = options;
    const defaults = { modelPath: '/models/demo.gguf', chatTemplate: DEMO_TEMPLATE, ...resolve(REQUEST_FLAGS) };
    this.engine = new ScriptedEngine(vocabulary.tokens.length, maxModelLen);
    this.preparer = new Preparer({
      vocabulary,
      settings: { modelNames: ['demo', 'alias'], ...defaults, ...options.settings },
    });
  }

  async start(): Promise<this> {
    const write = (line: Buffer, _: string, done: () => void): void => {
      this.log += line;
      done();
    };
    this.app = await buildServer({
      preparer: this.preparer,
      http: resolve(HTTP_FLAGS, this.options.http),
      metrics: new Metrics({ modelName: 'demo', contextLength: this.engine.info.maxModelLen, ranks: 1 }),
      logger: pino(new Writable({ write })),
      engine: () => (this.loading ? undefined : this.engine),
    });
    this.url = await this.app.listen({ host: '127.0.0.1', port: 0 });
    return this;
  }

  async close(): Promise<void> {
    const closing = this.app?.close();
    this.app?.server.closeAllConnections();
    await closing;
  }

  /** Has the engine answer every request with `text` and then EOS. */
  async says(text: string, script: Partial<Script> = {}): Promise<void> {
    const { tokenizer } = this.preparer;
    const tokens = [...(await tokenizer.encode(text)), tokenizer.vocabulary.data.eos as number];
    this.engine.script = () => ({ tokens, ...script });
  }

  send(path: string, body?: unknown, headers?: Record<string, string>): Promise<Reply> {
    return send(this.url + path, body, headers);
  }

  /** The text of the last prompt that reached the engine. */
  get prompt(): string {
    return this.preparer.tokenizer.vocabulary.decode(this.engine.last.request.prompt);
  }
}

/** Runs `use` with a server of its own. */
export async function withHarness(options: HarnessOptions, use: (harness: Harness) => Promise<void>): Promise<void> {
  const harness = await new Harness(options).start();
  try {
    await use(harness);
  } finally {
    await harness.close();
  }
}
