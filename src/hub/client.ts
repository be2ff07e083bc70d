// The hub's HTTP API. Redirects are followed by hand, so that the token goes to the hub and to no other host.
import { setTimeout as sleep } from 'node:timers/promises';
import { type Dispatcher, EnvHttpProxyAgent, request } from 'undici';
import { messageOf, UserError } from '../errors.js';
import { VERSION } from '../version.js';
import { COMMIT } from './cache.js';
import type { HubModel } from './model-name.js';
import type { HubSettings } from './settings.js';

export interface RemoteFile {
  readonly name: string;
  readonly url: string;
  readonly size: number;
  /** SHA-256 for a large file, and Git's blob hash for a small one. */
  readonly checksum: string;
}

/** The same request may work later. */
export class HubUnavailableError extends UserError {
  constructor(
    message: string,
    readonly retryAfterMs?: number,
  ) {
    super(message);
  }
}

const MAX_REDIRECTS = 10;
const MAX_ATTEMPTS = 6;
const FIRST_PAUSE_MS = 250;
/** The hub counts requests in windows of five minutes. */
const MAX_PAUSE_MS = 330_000;
const SILENCE_MS = 60_000;
/** The hub refuses to send over 50 GB at once, so every request names a range, and a smaller one. */
export const MAX_RANGE_BYTES = 2 ** 34;

const header = ({ headers }: Dispatcher.ResponseData, name: string): string | undefined => [headers[name]].flat()[0];

function retryAfterMs(response: Dispatcher.ResponseData): number | undefined {
  const given = header(response, 'retry-after') ?? /\bt=(\d+)/.exec(header(response, 'ratelimit') ?? '')?.[1] ?? '';
  const milliseconds = /^\d+$/.test(given) ? 1000 * Number(given) : Date.parse(given) - Date.now();
  return Number.isNaN(milliseconds) ? undefined : Math.max(0, milliseconds);
}

export class HubClient {
  private readonly dispatcher = new EnvHttpProxyAgent({ headersTimeout: SILENCE_MS, bodyTimeout: SILENCE_MS });

  constructor(
    private readonly settings: HubSettings,
    private readonly model: HubModel,
    private readonly signal: AbortSignal,
    private readonly warn: (message: string) => void,
  ) {}

  /** Tries again while the hub is unavailable. The count of failures starts afresh whenever `progress` has grown. */
  async retry<T>(attempt: () => Promise<T>, progress: () => number = () => 0): Promise<T> {
    for (let failures = 1, best = progress(); ; failures++) {
      try {
        return await attempt();
      } catch (error) {
        this.signal.throwIfAborted();
        if (progress() > best) [failures, best] = [1, progress()];
        if (!(error instanceof HubUnavailableError) || failures === MAX_ATTEMPTS) throw error;
        const pause = Math.min(MAX_PAUSE_MS, error.retryAfterMs ?? FIRST_PAUSE_MS * 2 ** (failures - 1));
        this.warn(`${error.message}; trying again in ${(pause / 1000).toFixed(1)} s`);
        await sleep(pause, undefined, { signal: this.signal });
      }
    }
  }

  /** Everything else is asked of this commit, so that parts cannot come from two uploads. */
  async list(): Promise<{ commit: string; files: string[] }> {
    const { repository, revision } = this.model;
    const { body } = await this.send(
      'GET',
      `${this.settings.endpoint}/api/models/${repository}/revision/${encodeURIComponent(revision)}`,
    );
    const listing = (await body.json().catch((error: unknown) => {
      throw new HubUnavailableError(`the list of ${repository}'s files could not be read: ${messageOf(error)}`);
    })) as { sha?: unknown; siblings?: unknown } | null;
    if (typeof listing?.sha !== 'string' || !COMMIT.test(listing.sha) || !Array.isArray(listing.siblings)) {
      throw new UserError(`${this.settings.endpoint} does not answer as a Hugging Face hub does`);
    }
    return {
      commit: listing.sha,
      files: listing.siblings.map((file: { rfilename?: unknown } | null) => String(file?.rfilename)),
    };
  }

  async describe(commit: string, name: string): Promise<RemoteFile> {
    const path = name.split('/').map(encodeURIComponent).join('/');
    const url = `${this.settings.endpoint}/${this.model.repository}/resolve/${commit}/${path}`;
    const response = await this.send('HEAD', url);
    await response.body.dump();
    const checksum = (header(response, 'x-linked-etag') ?? header(response, 'etag') ?? '').replace(/^W\/|"/g, '');
    const size = Number(header(response, 'x-linked-size') ?? header(response, 'content-length'));
    if (!/^([0-9a-f]{40}|[0-9a-f]{64})$/.test(checksum) || !Number.isSafeInteger(size)) {
      throw new UserError(`the hub gives no size and checksum for ${name}`);
    }
    return { name, url, size, checksum };
  }

  /** The file's next bytes, from `start`, which is `from`, or 0 where the server knows no ranges. */
  async open(file: RemoteFile, from: number): Promise<{ start: number; bytes: AsyncIterable<Uint8Array> }> {
    const last = file.size - from > MAX_RANGE_BYTES ? from + MAX_RANGE_BYTES - 1 : '';
    const response = await this.send('GET', file.url, { range: `bytes=${from}-${last}` });
    const start =
      response.statusCode === 206 ? Number(/^bytes (\d+)-/.exec(header(response, 'content-range') ?? '')?.[1]) : 0;
    if (start !== 0 && start !== from) {
      await response.body.dump();
      throw new UserError(`the hub sent another part of ${file.name} than was asked for`);
    }
    async function* bytes(): AsyncGenerator<Uint8Array> {
      try {
        yield* response.body;
      } catch (error) {
        throw new HubUnavailableError(`the download of ${file.name} broke off: ${messageOf(error)}`);
      }
    }
    return { start, bytes: bytes() };
  }

  close(): Promise<void> {
    return this.dispatcher.destroy();
  }

  private async send(
    method: 'GET' | 'HEAD',
    first: string,
    extra: Record<string, string> = {},
  ): Promise<Dispatcher.ResponseData> {
    const { endpoint, token } = this.settings;
    let url = new URL(first);
    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
      const toHub = url.origin === new URL(endpoint).origin;
      const headers = {
        'user-agent': `octavo/${VERSION}`,
        'accept-encoding': 'identity',
        ...(toHub && token ? { authorization: `Bearer ${token}` } : {}),
        ...extra,
      };
      const { dispatcher, signal } = this;
      // A signed link's query is a secret, so errors name the host alone.
      const response = await request(url, { method, headers, dispatcher, signal }).catch((error: unknown) => {
        throw new HubUnavailableError(
          `${url.host} cannot be reached: ${messageOf(error) || (error as NodeJS.ErrnoException).code}`,
        );
      });
      // For a large file, the hub's redirect itself holds the size and the checksum.
      const describes =
        method === 'HEAD' && response.statusCode < 400 && header(response, 'x-linked-size') !== undefined;
      if (response.statusCode < 300 || describes) return response;
      await response.body.dump();
      const location = header(response, 'location');
      if (response.statusCode >= 400 || !location) throw this.refusal(response, url, toHub);
      url = new URL(location, url);
    }
    throw new UserError(`the hub redirected more than ${MAX_REDIRECTS} times`);
  }

  private refusal(response: Dispatcher.ResponseData, { host }: URL, fromHub: boolean): UserError {
    const { repository, revision } = this.model;
    const { endpoint, token } = this.settings;
    const { statusCode } = response;
    const answer = `${host} answered ${statusCode}`;
    // Another host's refusal may be a signed link that has run out, and the next attempt gets a new one.
    if (!fromHub || [408, 429].includes(statusCode) || statusCode >= 500)
      return new HubUnavailableError(answer, retryAfterMs(response));
    const code = header(response, 'x-error-code');
    const remedy = token ? 'check that your token has access' : 'set HF_TOKEN';
    if (code === 'GatedRepo')
      return new UserError(`${repository} is gated: accept its terms at ${endpoint}/${repository}, and ${remedy}`);
    if (code === 'RevisionNotFound') return new UserError(`${repository} has no revision ${revision}`);
    if (![401, 403, 404].includes(statusCode)) return new UserError(`${answer} for ${repository}`);
    return new UserError(
      `${repository} is no file or folder here, and no repository that the hub shows (${answer}); if it is private, ${remedy}`,
    );
  }
}
