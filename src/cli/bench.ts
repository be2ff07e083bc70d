import { randomInt } from 'node:crypto';
import { accessSync, constants, existsSync, statSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { engineConfig, MODEL_FLAGS, PARALLEL_FLAGS } from '../engine/config/config.js';
import { messageOf, UserError } from '../errors.js';
import { type Config, flag, kebabCase, off, optional, resolve } from '../flags/flag.js';
import { choice, indices, integer, type Kind, seconds, size, text } from '../flags/kinds.js';
import { expandHome } from '../paths.js';
import { readCommandLine } from './flags/command-line.js';
import { GivenFlags } from './flags/given.js';
import type { Command } from './flags/help.js';
import { FlagNames } from './flags/names.js';
import { REPORT_FLAGS } from './flags/serve-flags.js';

function counts(max: number): Kind<number[]> {
  return {
    shape: 'word',
    placeholder: 'N,N,...',
    expected: `numbers from 1 to ${max} with commas between them`,
    read(raw) {
      const values = String(raw)
        .split(',')
        .map((word) => size().read(word) ?? 0);
      return values.every((value) => value >= 1 && value <= max) ? values : undefined;
    },
  };
}

const OUTPUT_FLAGS = { ...REPORT_FLAGS, output: optional(text('FILE'), 'none', 'Also write the JSON to this file') };

const URL_FLAGS = {
  concurrency: flag(counts(4096), [1, 4, 16], 'Requests in a wave, sent together'),
  inputLen: flag(counts(2 ** 21), [256, 2048], "Tokens in a prompt, roughly: random words, by the first URL's count"),
  outputLen: flag(counts(2 ** 20), [128], 'Tokens in a reply, which is greedy and asks for `ignore_eos`'),
  rounds: flag(integer(1, 10_000), 3, 'Waves for each combination. With under 100 samples, p99 is the largest'),
  agents: optional(
    integer(1, 4096),
    'none',
    'In place of waves, this many agents take turns with growing histories. The first of `--input-len`, `--output-len` and `--concurrency` counts',
  ),
  turns: flag(integer(1, 10_000), 4, "Each agent's turns"),
  turnLen: flag(size(2 ** 20), 64, 'Tokens that a later turn adds, after the last reply'),
  plot: optional(text('FILE'), 'none', 'Draw speed against concurrency and against context to this SVG file'),
  chat: off('Use `/chat/completions` in place of `/completions`'),
  model: optional(text('NAME'), 'the first listed', "The model's name at `URL`"),
  apiKey: optional(text('KEY'), 'none', 'Sent to `URL` alone'),
  peerModel: optional(text('NAME'), 'the first listed', "The model's name at `PEER_URL`"),
  peerApiKey: optional(text('KEY'), 'none', 'Sent to `PEER_URL` alone'),
  timeout: flag(seconds, 600, 'The longest silence in a reply; 0 is no limit'),
  seed: optional(integer(0, 2 ** 31 - 1), 'new each run', 'Of the prompts. A repeated one can hit a prefix cache'),
};

const RANK_FLAGS = {
  rankShare: off("Time one rank's share of GLM-5, with generated weights"),
  kernels: off("Time each operation in place of whole steps: all layers' in one graph, from an emptied L2 cache"),
  tp: optional(PARALLEL_FLAGS.tensorParallelSize.kind, '8', 'The ranks that the model is shared among'),
  layers: optional(integer(1, 78), '78, or 24 with `--kernels`', 'Keep only the first layers, to fit a smaller device'),
  size: flag(choice(['full', 'small']), 'full', '`small` is a toy, for trying the command'),
  device: { ...PARALLEL_FLAGS.device, help: "As for `serve`. The CPU's copy runs on one thread: its floor is loose" },
  devices: optional(indices, '0', 'The GPU'),
  enforceEager: MODEL_FLAGS.enforceEager,
};

const BENCH_FLAGS = { ...URL_FLAGS, ...RANK_FLAGS, ...OUTPUT_FLAGS };

interface Result {
  readonly report: object;
  readonly table: string;
  readonly plot?: string | undefined;
}

async function benchUrls(flags: Config<typeof URL_FLAGS>, urls: readonly string[]): Promise<Result> {
  if (urls.length < 1 || urls.length > 2) throw new UserError('give one URL, two to compare, or --rank-share');
  const { drive } = await import('../bench/url/drive.js');
  const { formatUrlReport, loadName } = await import('../bench/url/format.js');
  const { concurrency, inputLen, outputLen, chat, rounds, timeout: timeoutSeconds, seed = randomInt(2 ** 31) } = flags;
  const targets = urls.map((url, peer) => ({
    url,
    model: peer ? flags.peerModel : flags.model,
    apiKey: peer ? flags.peerApiKey : flags.apiKey,
  }));
  if (flags.agents) {
    const { driveAgents, formatAgentReport } = await import('../bench/url/agents.js');
    const { agents, turns, turnLen: turnLength } = flags;
    const [[promptLength = 1], [outputLength = 1], [atOnce = 1]] = [inputLen, outputLen, concurrency];
    const workload = { agents, turns, concurrency: atOnce, promptLength, turnLength, outputLength };
    const report = await driveAgents({ targets, chat, timeoutSeconds, seed, ...workload }, (turn) =>
      console.error(`octavo: turn ${turn} of ${turns}`),
    );
    return { report, table: formatAgentReport(report) };
  }
  const loads = inputLen.flatMap((promptLength) =>
    outputLen.flatMap((outputLength) => concurrency.map((each) => ({ concurrency: each, promptLength, outputLength }))),
  );
  const report = await drive({ targets, loads, chat, rounds, timeoutSeconds, seed }, (load) =>
    console.error(`octavo: ${loadName(load)}`),
  );
  if (report.loads.some(({ outcomes }) => outcomes.some((outcome) => 'error' in outcome))) process.exitCode = 1;
  const plot = flags.plot && (await import('../bench/url/plot.js')).plotUrlReport(report);
  return { report, table: formatUrlReport(report), plot };
}

async function benchRank(flags: Config<typeof RANK_FLAGS>, others: readonly string[]): Promise<Result> {
  if (others.length > 0) throw new UserError(`--rank-share takes no URL or model, but was given ${others[0]}`);
  const { kernelSettings, stepSettings } = await import('../bench/rank/settings.js');
  const { measureRank } = await import('../bench/rank/measure.js');
  const { formatRankReport } = await import('../bench/rank/format.js');
  const { chooseDevices } = await import('../engine/planning/devices.js');
  const { currentHost } = await import('../engine/planning/host.js');
  const config = engineConfig({ ...flags, modelPath: '' });
  const [chosen] = chooseDevices(config, currentHost(), (_, message) => console.error(`octavo: ${message}`)).devices;
  if (!chosen) throw new Error('no device was chosen');
  const usual = (flags.kernels ? kernelSettings : stepSettings)(flags.size);
  const report = measureRank({
    ...usual,
    ranks: flags.tp ?? usual.ranks,
    layers: flags.layers ?? usual.layers,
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
  const given = new GivenFlags();
  const others = readCommandLine(args, new FlagNames('bench', BENCH_FLAGS), given);
  const flags = resolve(BENCH_FLAGS, given.of(BENCH_FLAGS));
  const stray = Object.keys(given.of(flags.rankShare ? URL_FLAGS : RANK_FLAGS)).find((name) => name !== 'rankShare');
  if (stray) throw new UserError(`--${kebabCase(stray)} ${flags.rankShare ? 'cannot go with' : 'needs'} --rank-share`);
  if (flags.plot && flags.agents) throw new UserError('--plot draws waves, and cannot go with --agents');
  if (flags.plot && !/\.svg$/i.test(flags.plot))
    throw new UserError(`--plot writes SVG, so ${flags.plot} should end in .svg`);
  const [path, plotPath] = [flags.output, flags.plot].map((each) => each && expandHome(each));
  for (const each of [path, plotPath]) if (each) requireWritable(each);
  const { report, table, plot } = await (flags.rankShare ? benchRank : benchUrls)(flags, others);
  const json = JSON.stringify(report, undefined, 2);
  console.log(flags.json ? json : table);
  if (path) writeFileSync(path, `${json}\n`);
  if (plotPath && plot) writeFileSync(plotPath, plot);
}

export const bench: Command = {
  summary: "Measure a server's speed, or that of one rank's kernels",
  usage: ['URL [PEER_URL] [flags]', '--rank-share [flags]'],
  about: 'Measures any OpenAI-compatible server, or compares two. `--rank-share` needs no server or model file.',
  groups: { 'With a URL': URL_FLAGS, 'Without a server': RANK_FLAGS, 'Either way': OUTPUT_FLAGS },
  run,
};
