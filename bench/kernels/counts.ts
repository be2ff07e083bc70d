// The virtual GPU's counts for each kernel of an operation.
import type { NamedOperation } from '../../src/addon/ops.js';
import type { Extent } from '../../src/addon/types.js';
import { matricesOf, type UsedMatrix } from '../../src/bench/rank/needs.js';
import { fixed, type Line, megabytes, percent } from '../../src/bench/table.js';
import { bankConflictRatio, countWork, type KernelWork, sumOf, trafficOf } from '../../test/emulator/counters.js';
import type { RankShare } from './rank-share.js';

function lineOf(name: string, kernel: KernelWork, matrices: readonly UsedMatrix[], multiprocessors: number): Line {
  const own = matrices.filter(({ allocationSize }) => kernel.allocations.some(({ size }) => size === allocationSize));
  const all = trafficOf([kernel]);
  const weights = trafficOf([kernel], ({ size }) => own.some(({ allocationSize }) => size === allocationSize));
  return {
    Operation: name,
    Kernel: kernel.kernel,
    Weights: [...new Set(own.map(({ type }) => type))].join(' '),
    'MB read': megabytes(all.bytesRead),
    'Over least': fixed(all.bytesRead / all.distinctBytesRead),
    'Weights over file': fixed(weights.bytesRead / sumOf(own, ({ bytes }) => bytes)),
    '16-byte': percent(all.wideShare),
    Sectors: percent(all.sectorEfficiency),
    Banks: fixed(bankConflictRatio([kernel])),
    'Instr./weight': fixed(kernel.threadInstructions / sumOf(own, (matrix) => matrix.weights)),
    'Blocks/SMs': `${kernel.blocks}/${multiprocessors}`,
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
  const sizes = new Set(kernels.flatMap(({ allocations }) => allocations.map(({ size }) => size)));
  if (!matrices.every(({ allocationSize }) => sizes.has(allocationSize)))
    throw new Error(`${operation.name} read no allocation of the size that its weights should have`);
  return { lines: kernels.map((kernel) => lineOf(operation.name, kernel, matrices, multiprocessors)), kernels };
}
