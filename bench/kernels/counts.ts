// The virtual GPU's counts for each kernel of an operation.
import type { NamedOperation } from '../../src/addon/ops.js';
import type { Extent } from '../../src/addon/types.js';
import { matricesOf, type UsedMatrix } from '../../src/bench/rank/needs.js';
import { sumOf } from '../../src/bench/sum.js';
import { fixed, type Line, megabytes, percent } from '../../src/bench/table.js';
import { bytesOf } from '../../src/gguf/tensor-types.js';
import { bankConflictRatio, countWork, type KernelWork, trafficOf } from '../../test/support/emulator/counters.js';
import type { RankShare } from './rank-share.js';

/** What a weight takes on a GPU: the file's bytes and one more for each row, in strips of 16 rows. A router is a buffer. */
function allocationOf({ matrix, type, bytes }: UsedMatrix): number {
  return 'id' in matrix ? matrix.groups * Math.ceil(matrix.rows / 16) * 16 * (bytesOf(type, matrix.cols) + 1) : bytes;
}

const sizesOf = (kernels: readonly KernelWork[]): Set<number> =>
  new Set(kernels.flatMap(({ allocations }) => allocations.map(({ size }) => size)));

/** An operation may launch one kernel several times, each for a part of its work. */
function lineOf(
  name: string,
  launches: readonly KernelWork[],
  matrices: readonly UsedMatrix[],
  multiprocessors: number,
): Line {
  const own = matrices.filter((used) => sizesOf(launches).has(allocationOf(used)));
  const blocks = Math.max(...launches.map((launch) => launch.blocks));
  const all = trafficOf(launches);
  const weights = trafficOf(launches, ({ size }) => own.some((used) => size === allocationOf(used)));
  return {
    Operation: name,
    Kernel: `${launches[0]?.kernel}${launches.length > 1 ? ` x ${launches.length}` : ''}`,
    Weights: [...new Set(own.map(({ type }) => type.name))].join(' '),
    'MB read': megabytes(all.bytesRead),
    'Over least': fixed(all.bytesRead / all.distinctBytesRead),
    'Weights over file': fixed(weights.bytesRead / sumOf(own, ({ bytes }) => bytes)),
    '16-byte': percent(all.wideShare),
    Sectors: percent(all.sectorEfficiency),
    Banks: fixed(bankConflictRatio(launches)),
    'Instr./weight': fixed(
      sumOf(launches, (launch) => launch.threadInstructions) /
        sumOf(own, ({ groups, matrix }) => groups * matrix.rows * matrix.cols),
    ),
    'Blocks/SMs': `${blocks}/${multiprocessors}`,
  };
}

export async function countOperation(
  share: RankShare,
  operation: NamedOperation,
  extent: Extent,
  multiprocessors: number,
): Promise<{ lines: Line[]; kernels: readonly KernelWork[] }> {
  const program = share.device.compile([operation]);
  const { kernels } = await countWork(() => share.device.run(program, extent));
  const matrices = matricesOf(share.device, operation, extent);
  if (!matrices.every((used) => sizesOf(kernels).has(allocationOf(used))))
    throw new Error(`${operation.name} read no allocation of the size that its weights should have`);
  const names = [...new Set(kernels.map(({ kernel }) => kernel))];
  const byName = names.map((name) => kernels.filter(({ kernel }) => kernel === name));
  return { lines: byName.map((launches) => lineOf(operation.name, launches, matrices, multiprocessors)), kernels };
}
