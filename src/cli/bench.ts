import { randomInt } from 'node:crypto';
import { accessSync, constants, existsSync, statSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { messageOf, UserError } from '../errors.js';
import { expandHome } from '../paths.js';
import { describeFlag } from './flags/help.js';
import { choice, indices, integer, type Kind, seconds, size, text, toggle } from './flags/kinds.js';
import { nearest } from './flags/names.js';
import { type Flag, flag } from './flags/table.js';
import { JSON_FLAG, takeOwn } from './own-flags.js';

function counts(most: number): Kind<number[]> {
  return {
    shape: 'word',
    placeholder: 'N,N,...',
    expected: `numbers from 1 to ${most} with commas between them`,
    read(raw) {
      const values = String(raw)
        .split(',')
        .map((word) => size.read(word) ?? 0);
      return values.every((value) => value >= 1 && value <= most) ? values : undefined;
    },
  };
}

const OUTPUT_FLAGS = {
  json: JSON_FLAG,
  output: flag(text('FILE'), 'Also write the JSON to this file'),
};

const URL_FLAGS = {
  concurrency: flag(counts(4096), 'Requests sent together (default: 1,4,16)'),
  'input-len': flag(counts(2 ** 21), 'Tokens in a prompt (default: 256,2048)'),
  'output-len': flag(counts(2 ** 20), 'Tokens in a reply (default: 128)'),
  rounds: flag(integer(1, 10_000), 'Waves of requests for each combination (default: 3)'),
  chat: flag(toggle, 'Use /chat/completions in place of /completions'),
  model: flag(text('NAME'), 'The model (default: the first that the server lists)'),
  'api-key': flag(text('KEY'), 'Sent to URL alone'),
  'peer-model': flag(text('NAME'), 'As --model, for PEER_URL'),
  'peer-api-key': flag(text('KEY'), 'Sent to PEER_URL alone'),
  timeout: flag(seconds, 'The longest silence in a reply; 0 is no limit (default: 600)'),
  seed: flag(integer(0, 2 ** 31 - 1), 'Of the prompts (default: a new one, so that no cache holds them)'),
};

const RANK_FLAGS = {
  'rank-share': flag(toggle, "Time one rank's share of GLM-5, with generated weights"),
  kernels: flag(toggle, 'Time each operation, in place of whole steps'),
  tp: flag(integer(1, 16), 'The ranks that the model is shared among (default: 8)'),
  layers: flag(integer(1, 78), 'Keep only the first layers (default: all 78, or 24 with --kernels)'),
  size: flag(choice(['full', 'small']), 'small is a miniature, for trying the command (default: full)'),
  device: flag(choice(['auto', 'cuda', 'cpu'], { gpu: 'cuda' }), 'Where it runs (default: auto)'),
  devices: flag(indices, 'The GPU (default: 0)'),
  'enforce-eager': flag(toggle, 'Launch kernels one by one, without CUDA graphs'),
};

interface Result {
  readonly report: object;
  readonly table: string;
}

function refuseFlags(words: readonly string[], known: object): void {
  const name = words.find((word) => word.startsWith('-'))?.replace(/^-+|=.*/gs, '');
  if (name === undefined) return;
  if (Object.hasOwn(RANK_FLAGS, name)) throw new UserError(`--${name} needs --rank-share`);
  if (Object.hasOwn(URL_FLAGS, name)) throw new UserError(`--${name} cannot go with --rank-share`);
  const hint = nearest(name, Object.keys({ ...known, ...OUTPUT_FLAGS }));
  throw new UserError(
    `the flag --${name} is unknown: ${hint ? `did you mean --${hint}?` : 'see "octavo bench --help"'}`,
  );
}

async function benchUrls(args: readonly string[]): Promise<Result> {
  const { own, others: urls } = takeOwn(URL_FLAGS, args);
  refuseFlags(urls, { ...URL_FLAGS, ...RANK_FLAGS });
  if (urls.length < 1 || urls.length > 2) throw new UserError('give one URL, two to compare, or --rank-share');
  const { drive } = await import('../bench/url/drive.js');
  const { formatUrlReport, loadName } = await import('../bench/url/format.js');
  const { concurrency = [1, 4, 16], 'input-len': inputs = [256, 2048], 'output-len': outputs = [128] } = own;
  const loads = inputs.flatMap((promptLength) =>
    outputs.flatMap((outputLength) => concurrency.map((each) => ({ concurrency: each, promptLength, outputLength }))),
  );
  const targets = urls.map((url, peer) => ({
    url,
    model: own[peer ? 'peer-model' : 'model'],
    apiKey: own[peer ? 'peer-api-key' : 'api-key'],
  }));
  const { chat = false, rounds = 3, timeout: timeoutSeconds = 600, seed = randomInt(2 ** 31) } = own;
  const report = await drive({ targets, loads, chat, rounds, timeoutSeconds, seed }, (load) =>
    console.error(`octavo: ${loadName(load)}`),
  );
  if (report.loads.some(({ outcomes }) => outcomes.some((outcome) => 'error' in outcome))) process.exitCode = 1;
  return { report, table: formatUrlReport(report) };
}

async function benchRank(args: readonly string[]): Promise<Result> {
  const { own, others } = takeOwn(RANK_FLAGS, args);
  refuseFlags(others, RANK_FLAGS);
  if (others.length > 0) throw new UserError(`--rank-share takes no URL or model, but was given ${others[0]}`);
  const { kernelSettings, stepSettings } = await import('../bench/rank/settings.js');
  const { measureRank } = await import('../bench/rank/measure.js');
  const { formatRankReport } = await import('../bench/rank/format.js');
  const { chooseDevices } = await import('../engine/planning/devices.js');
  const { currentHost } = await import('../engine/planning/host.js');
  const { engineOptions } = await import('./settings.js');
  const { device = 'auto', devices, 'enforce-eager': eager = false } = own;
  const options = engineOptions({ device, 'enforce-eager': eager, ...(devices && { devices }) }, '');
  const [chosen] = chooseDevices(options, currentHost(), (_, message) => console.error(`octavo: ${message}`)).devices;
  if (!chosen) throw new Error('no device was chosen');
  const usual = (own.kernels ? kernelSettings : stepSettings)(own.size);
  const report = measureRank({
    ...usual,
    ranks: own.tp ?? usual.ranks,
    layers: own.layers ?? usual.layers,
    device: chosen,
  });
  return { report, table: formatRankReport(report) };
}

/** Before the run, so that its figures are not lost to a mistyped path. */
function requireWritable(path: string): void {
  try {
    accessSync(existsSync(path) ? path : dirname(path), constants.W_OK);
    if (existsSync(path) && statSync(path).isDirectory()) throw new Error('it is a folder');
  } catch (error) {
    throw new UserError(`cannot write ${path}: ${messageOf(error)}`);
  }
}

async function run(args: readonly string[]): Promise<void> {
  const { own, others } = takeOwn({ ...OUTPUT_FLAGS, 'rank-share': RANK_FLAGS['rank-share'] }, args);
  const path = own.output && expandHome(own.output);
  if (path) requireWritable(path);
  const { report, table } = await (own['rank-share'] ? benchRank : benchUrls)(others);
  const json = JSON.stringify(report, undefined, 2);
  console.log(own.json ? json : table);
  if (path) writeFileSync(path, `${json}\n`);
}

const section = (title: string, flags: Readonly<Record<string, Flag>>): string =>
  [title, ...Object.entries(flags).map(describeFlag)].join('\n');

export const bench = {
  summary: "Measure a server's speed, or that of one rank's kernels",
  help: (): string =>
    [
      'Usage: octavo bench URL [PEER_URL] [flags]\n       octavo bench --rank-share [flags]',
      section('With the URL of any OpenAI-compatible server, or two to compare:', URL_FLAGS),
      section('Without a server or a model file:', RANK_FLAGS),
      section('Either way:', OUTPUT_FLAGS),
    ].join('\n\n'),
  run,
};
