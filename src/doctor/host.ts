// Stage 1: the machine, and whether every rank's data reaches every other.
import { existsSync, readFileSync } from 'node:fs';
import { loadAddon } from '../addon/load.js';
import type { DeviceOptions } from '../addon/types.js';
import type { Host } from '../engine/planning/host.js';
import { messageOf } from '../errors.js';
import { inUnits } from '../units.js';
import type { Finding, Outcome } from './findings.js';
import type { RemoteRanks } from './remote-ranks.js';

const DRIVER_VERSION_PATH = '/proc/driver/nvidia/version';

/** The end of a GPU's description when its own test of peer memory has failed, with the reason and the remedy. */
const PEER_REFUSAL = /\. (Peer memory cannot be used: .*)$/s;

function describeGpus(host: Host): string[] {
  try {
    const gpus = host
      .listGpus()
      .map((gpu, i) => `GPU ${i}: ${gpu.name}, sm_${gpu.architecture}, ${inUnits(gpu.memory)}`);
    const [version] = existsSync(DRIVER_VERSION_PATH)
      ? (/\d+\.\d+(\.\d+)?/.exec(readFileSync(DRIVER_VERSION_PATH, 'latin1')) ?? [])
      : [];
    return [`driver: ${version ?? 'loaded, version unknown'}`, ...gpus];
  } catch (error) {
    return [`no CUDA: ${messageOf(error)}`];
  }
}

export function describeHost(host: Host): string[] {
  const processor = `${host.cores} cores (${loadAddon().cpuIsas.at(-1)})`;
  return [`${processor}, ${inUnits(host.availableMemory)} of memory available`, ...describeGpus(host)];
}

/** `badSenders` has, for each rank, those whose data it receives wrongly. */
function linkMatrix(badSenders: readonly (readonly number[])[]): string[] {
  const ranks = [...badSenders.keys()];
  const line = (label: string, cell: (to: number) => string): string =>
    label.padEnd(8) + ranks.map((to) => cell(to).padStart(4)).join('');
  const rows = ranks.map((from) =>
    line(`from ${from}`, (to) => (badSenders[to]?.includes(from) ? 'BAD' : from === to ? '-' : 'ok')),
  );
  return ['changing data sent between ranks, over the path that serving will use:', line('to', String), ...rows];
}

export async function checkLinks(remote: RemoteRanks): Promise<Outcome> {
  const opened = await remote.all('open');
  const descriptions = [...new Set(opened.map(({ description }) => description))];
  const facts = descriptions.map((description) => {
    const ranks = remote.ranks.filter((rank) => opened[rank]?.description === description);
    return `${ranks.length === 1 ? 'rank' : 'ranks'} ${ranks.join(', ')}: ${description.replace(PEER_REFUSAL, '')}`;
  });
  if (opened.length > 1) facts.push(...linkMatrix(opened.map(({ badSenders }) => badSenders)));

  const findings: Finding[] = [];
  const [, refusal] = PEER_REFUSAL.exec(descriptions[0] as string) ?? [];
  if (refusal) {
    const advice = 'Until that is mended the ranks exchange data through host memory, which is right but slower.';
    findings.push({ severity: 'warning', message: refusal, advice });
  }
  const ranks = remote.ranks.filter((rank) => opened[rank]?.badSenders.length);
  const [rank] = ranks;
  if (rank !== undefined) {
    const onGpus = (remote.plan.devices[rank] as DeviceOptions).kind === 'cuda';
    findings.push({
      severity: 'fault',
      message: `rank ${rank} receives stale or wrong data from rank ${opened[rank]?.badSenders.join(', ')}`,
      advice: onGpus
        ? 'Serve with --all-reduce host. To mend peer traffic, turn off the IOMMU (iommu=off) and ACS on the PCIe ports.'
        : "Test the machine's memory, and report the output of --json as a bug if it is sound.",
      rank,
      ranks,
      operation: 'reduce_norm',
    });
  }
  return { facts, findings };
}
