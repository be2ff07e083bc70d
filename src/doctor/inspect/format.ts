// The reports of `octavo inspect` as text.
import { describeCost } from '../../engine/planning/experts.js';
import type { ModelConfig } from '../../model/config.js';
import { inUnits } from '../../units.js';
import type { Fit, Summary } from './summary.js';
import type { Statistics, TensorReport } from './tensor.js';

type Cell = string | number;

const count = (value: number): string => value.toLocaleString('en-US');

function table(rows: readonly (readonly Cell[])[]): string {
  const widthOf = (column: number): number => Math.max(...rows.map((row) => String(row[column] ?? '').length));
  const line = (row: readonly Cell[]): string =>
    row.map((cell, column) => String(cell).padEnd(widthOf(column))).join('  ');
  return rows.map((row) => line(row).trimEnd()).join('\n');
}

/** The numbers and words of one part of the config, under the names that the code has for them. */
function fieldsOf(part: object): string {
  return Object.entries(part)
    .filter(([, value]) => typeof value === 'number' || typeof value === 'string')
    .map(([name, value]) => {
      if (name === 'kind') return value.toUpperCase().replace('MOE', 'MoE');
      return `${name} ${typeof value === 'number' && !Number.isInteger(value) ? Number(value.toPrecision(4)) : value}`;
    })
    .join(', ');
}

function architecture(config: ModelConfig): Cell[][] {
  const { layers, mtpLayers } = config;
  const dense = layers.filter(({ ffn }) => ffn.kind === 'mlp').length;
  const parts = layers.flatMap((layer) => Object.entries(layer)).filter(([, spec]) => typeof spec === 'object');
  const texts = parts.map(([, spec]) => fieldsOf(spec));
  const described = [...new Set(texts)].map((text) => [
    parts[texts.indexOf(text)]?.[0] as string,
    `${text}, in ${texts.filter((each) => each === text).length} of ${layers.length} layers`,
  ]);
  return [
    ['architecture', config.architecture],
    ['layers', `${dense} dense, ${layers.length - dense} with experts, ${mtpLayers.length} for drafting`],
    ['sizes', `hidden ${config.hiddenSize}, vocabulary ${config.vocabularySize}, context ${config.contextLength}`],
    ...described.sort(),
  ];
}

function verdict(fit: Fit | undefined): string {
  if (!fit) return 'No GPU was found. Give --gpu-memory, such as 96G, to see how much cache fits.';
  const { fits, gpuMemory, utilization, cacheTokens, neededTokens, leastTokens, missingBytes } = fit;
  const cards = `With ${Math.round(100 * utilization)}% of ${inUnits(gpuMemory)} a GPU`;
  if (fits) return `${cards}, the model fits, with up to ${count(cacheTokens)} tokens of cache.`;
  if (missingBytes === 0)
    return `A sequence of ${count(leastTokens)} tokens does not fit in the ${count(neededTokens)} that the flags give the cache.`;
  const most = cacheTokens > 0 ? `; up to ${count(cacheTokens)} tokens do fit` : '';
  return `${cards}, the model and ${count(neededTokens)} tokens of cache do not fit, by ${inUnits(missingBytes)} a GPU${most}.`;
}

function shardingTable({ shardings, dcp: chosen }: Summary): string[] {
  const length = count(shardings[0]?.length ?? 0);
  const rows = shardings.map(({ dcp, cacheTokens, conversations, floorSeconds }) => [
    dcp === chosen ? `${dcp} (chosen)` : dcp,
    cacheTokens === undefined ? '' : count(cacheTokens),
    conversations ?? '',
    `${(1000 * floorSeconds).toPrecision(3)} ms`,
  ]);
  return rows.length > 1
    ? [table([['-dcp', 'tokens held', `conversations of ${length}`, "a token's floor there"], ...rows])]
    : [];
}

export function formatSummary(summary: Summary): string {
  const { name, parts, bytes, parameters, config, groups, ranks, floor, recurrent, offload, advice } = summary;
  const files = parts === 1 ? '1 file' : `${parts} files`;
  const typesOf = (types: object): string =>
    Object.entries(types)
      .map(([type, tensors]) => `${type} x ${tensors}`)
      .join(', ');
  const holder = summary.cacheIsSharded ? 'the rank that holds the most' : 'every rank';
  const milliseconds = (1000 * floor.secondsPerToken).toPrecision(3);
  const rate = count(Math.floor(1 / floor.secondsPerToken));
  return [
    `${name}: ${count(parameters)} parameters, ${inUnits(bytes)} in ${files}, ${((8 * bytes) / parameters).toFixed(2)} bits each`,
    table(architecture(config)),
    ...config.notices.map((notice) => `Note: ${notice}.`),
    table([
      ['tensors', 'size', 'types'],
      ...groups.map((group) => [group.name, inUnits(group.bytes), typesOf(group.types)]),
    ]),
    table([
      ['rank', 'heads', 'weights', 'activations', ...(recurrent ? ['state'] : []), 'graphs', 'read for a token'],
      ...ranks.map((needs, rank) => [
        rank,
        needs.keyHeads > 0 ? `${needs.heads}, on ${needs.keyHeads} KV` : needs.heads,
        ...[
          needs.weights,
          needs.activations,
          ...(recurrent ? [needs.state] : []),
          needs.graphs,
          needs.readPerToken,
        ].map(inUnits),
      ]),
    ]),
    [
      `The cache takes ${count(Math.ceil(summary.cacheBytesPerToken))} bytes a token on ${holder}${summary.cacheFormat === 'fp8' ? ', in FP8' : ''}.`,
      ...(recurrent
        ? [
            `A recurrent state takes ${inUnits(recurrent.snapshotBytes)} a rank. There is one for each of ${count(recurrent.sequences)} sequences and ${count(recurrent.snapshots)} snapshots.`,
          ]
        : []),
      ...(offload ? [`${describeCost(offload)}.`] : []),
      verdict(summary.fit),
      ...(advice ? [`It fits with ${advice.flags}: ${describeCost(advice)}.`] : []),
      `At ${floor.bandwidth / 1e9} GB/s a GPU, reading the weights takes ${milliseconds} ms a token: one stream cannot pass ${rate} tok/s without drafts.`,
    ].join('\n'),
    ...shardingTable(summary),
  ].join('\n\n');
}

function statisticsTable({ rowsRead, rows, least, greatest, mean, rms, zeroShare, nonFinite }: Statistics): string {
  return table([
    ['rows read', `${count(rowsRead)} of ${count(rows)}`],
    ...Object.entries({ least, greatest, mean, rms }).map(([name, value]) => [name, value.toPrecision(5)]),
    ['zeros', `${(100 * zeroShare).toFixed(2)}%`],
    ['not finite', count(nonFinite)],
  ]);
}

export function formatTensor(report: TensorReport): string {
  const { name, type, shape, bytes, path, offset, scale, statistics, split } = report;
  const parts = split.map((part) => [
    part.rank,
    part.weight,
    count(part.bytes),
    `${part.windows} of ${part.rows} x ${part.cols}`,
    `row ${part.firstRow}, column ${part.firstCol}`,
  ]);
  return [
    `${name}: ${type} [${shape.join(', ')}]${scale ? ` times ${scale}` : ''}, ${count(bytes)} bytes from byte ${offset} of ${path}`,
    statistics ? statisticsTable(statistics) : `${type} cannot be decoded.`,
    parts.length > 0 ? table([['rank', 'weight', 'bytes', 'windows', 'the first at'], ...parts]) : 'No rank loads it.',
  ].join('\n\n');
}
