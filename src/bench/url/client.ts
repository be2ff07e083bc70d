// One OpenAI-compatible server, seen through its streams.
import { request as httpRequest, type IncomingMessage } from 'node:http';
import { request as httpsRequest } from 'node:https';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { messageOf, UserError } from '../../errors.js';

export interface Target {
  readonly url: string;
  /** The first that the server lists, by default. */
  readonly model?: string | undefined;
  readonly apiKey?: string | undefined;
}

export interface ClientSettings {
  readonly chat: boolean;
  /** The longest silence. */
  readonly timeoutSeconds: number;
}

/** Times are those of `performance.now()`. */
export interface Stream {
  readonly sentAt: number;
  /** Of each chunk that held output. */
  readonly arrivals: readonly number[];
  readonly promptTokens: number | undefined;
  readonly outputTokens: number | undefined;
  readonly cachedTokens: number;
  readonly text: string;
}

interface Chunk {
  readonly error?: unknown;
  readonly choices?: readonly {
    readonly text?: string;
    readonly delta?: Readonly<Record<string, unknown>>;
    readonly finish_reason?: string | null;
  }[];
  readonly usage?: {
    readonly prompt_tokens?: number;
    readonly completion_tokens?: number;
    readonly prompt_tokens_details?: { readonly cached_tokens?: number } | null;
  } | null;
}

class HttpError extends UserError {
  constructor(
    url: string,
    readonly status: number,
    body: string,
  ) {
    super(`${url} answered ${status}: ${body.trim().slice(0, 300)}`);
  }
}

/** Takes a server's address with or without the scheme, `/v1` or an endpoint, and gives its API's root. */
export function apiRoot(given: string): string {
  const spelt = given.includes('://') ? given : `http://${given}`;
  const url = URL.canParse(spelt) ? new URL(spelt) : undefined;
  if (!url || !['http:', 'https:'].includes(url.protocol)) {
    throw new UserError(`${JSON.stringify(given)} is not an HTTP URL, such as http://localhost:8000`);
  }
  if (url.username || url.password || url.search)
    throw new UserError('a URL must have no user or query: use --api-key');
  const path = url.pathname.replace(/\/((chat\/)?completions\/?)?$/, '');
  return url.origin + (/\/v\d/.test(path) ? path : `${path}/v1`);
}

const holdsOutput = ({ text, delta = {} }: NonNullable<Chunk['choices']>[number]): boolean =>
  Boolean(text || delta?.content || delta?.reasoning || delta?.reasoning_content);

function parse<T>(url: string, json: string): T {
  try {
    return JSON.parse(json) ?? {};
  } catch {
    throw new UserError(`${url} sent something that is not JSON: ${json.slice(0, 100)}`);
  }
}

export class Client {
  readonly root: string;
  model = '';
  /** What this server's figures rest on, where that is unusual. */
  readonly notes = new Set<string>();
  /** Fields that help, and that some servers refuse. */
  private readonly extras: Record<string, unknown> = { ignore_eos: true, stream_options: { include_usage: true } };

  constructor(
    private readonly target: Target,
    private readonly settings: ClientSettings,
  ) {
    this.root = apiRoot(target.url);
  }

  /** Finds the model and the fields that the server takes, by one short completion. */
  async warmUp(prompt: string): Promise<Stream> {
    this.model ||= this.target.model ?? (await this.firstModel());
    try {
      return await this.complete(prompt, 8);
    } catch (error) {
      const isRefusal = error instanceof HttpError && [400, 422].includes(error.status);
      const field = isRefusal && Object.keys(this.extras).find((name) => error.message.includes(name));
      if (!field) throw error;
      delete this.extras[field];
      this.notes.add(`it refuses ${field}`);
      return this.warmUp(prompt);
    }
  }

  /** A list is a conversation: the user's turns, with the replies between them. */
  async complete(prompt: string | readonly string[], maxTokens: number): Promise<Stream> {
    const { chat } = this.settings;
    const url = `${this.root}${chat ? '/chat' : ''}/completions`;
    const turns = [prompt].flat();
    const messages = turns.map((content, at) => ({ role: at % 2 ? 'assistant' : 'user', content }));
    const input = chat ? { messages } : { prompt: turns.join('') };
    const body = { model: this.model, ...input, max_tokens: maxTokens, temperature: 0, stream: true, ...this.extras };
    const sentAt = performance.now();
    const arrivals: number[] = [];
    let usage: Chunk['usage'];
    let [finished, reply] = [false, ''];
    await this.send(url, JSON.stringify(body), async (response) => {
      for await (const line of createInterface({ input: response, crlfDelay: Number.POSITIVE_INFINITY })) {
        const data = /^\uFEFF?data:(.*)/s.exec(line)?.[1]?.trim();
        if (data === '[DONE]') finished = true;
        if (!data || data === '[DONE]') continue;
        const chunk = parse<Chunk>(url, data);
        if (chunk.error) throw new UserError(`${url} failed in mid-stream: ${JSON.stringify(chunk.error)}`);
        if (chunk.choices?.some(holdsOutput)) arrivals.push(performance.now());
        reply += chunk.choices?.[0]?.text ?? chunk.choices?.[0]?.delta?.content ?? '';
        finished ||= Boolean(chunk.choices?.some((choice) => choice.finish_reason));
        usage = chunk.usage ?? usage;
      }
    });
    if (arrivals.length === 0) throw new UserError(`${url} streamed no text`);
    if (!finished) throw new UserError(`${url} ended a stream before it had finished`);
    const { prompt_tokens: promptTokens, completion_tokens: outputTokens, prompt_tokens_details } = usage ?? {};
    return {
      sentAt,
      arrivals,
      promptTokens,
      outputTokens,
      cachedTokens: prompt_tokens_details?.cached_tokens ?? 0,
      text: reply,
    };
  }

  private async firstModel(): Promise<string> {
    const url = `${this.root}/models`;
    const id = parse<{ data?: { id?: unknown }[] }>(url, await this.send(url, undefined, text)).data?.[0]?.id;
    if (typeof id !== 'string') throw new UserError(`${url} lists no model: name one with --model`);
    return id;
  }

  /** Through node:http, because fetch gives up after 300 s and a long prompt may take longer. */
  private send<T>(url: string, body: string | undefined, read: (response: IncomingMessage) => Promise<T>): Promise<T> {
    const { apiKey } = this.target;
    const { timeoutSeconds } = this.settings;
    const headers = { 'content-type': 'application/json', ...(apiKey && { authorization: `Bearer ${apiKey}` }) };
    const options = { method: body ? 'POST' : 'GET', headers, timeout: 1000 * timeoutSeconds };
    return new Promise((resolve, reject) => {
      const fail = (error: unknown): void => {
        reject(error instanceof UserError ? error : new UserError(`${url}: ${messageOf(error) || 'cannot connect'}`));
        request.destroy();
      };
      const request = (url.startsWith('https') ? httpsRequest : httpRequest)(url, options, (response) => {
        const { statusCode = 0 } = response.on('error', fail);
        if (statusCode === 200) read(response).then(resolve, fail);
        else text(response).then((reply) => fail(new HttpError(url, statusCode, reply)), fail);
      });
      request.on('timeout', () => fail(new UserError(`${url} was silent for ${timeoutSeconds} s`)));
      request.on('error', fail).end(body);
    });
  }
}
