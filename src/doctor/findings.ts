// What the doctor reports. `--json` prints a `Diagnosis` as it is.

export interface Finding {
  /** A fault skips the later stages. */
  readonly severity: 'fault' | 'warning';
  readonly message: string;
  readonly advice: string;
  readonly rank?: number | undefined;
  /** Every rank that is wrong at this place. */
  readonly ranks?: readonly number[] | undefined;
  readonly layer?: number | undefined;
  readonly operation?: string | undefined;
  readonly tensor?: string | undefined;
  /** Such as "prefill" or "sparse decode". */
  readonly step?: string | undefined;
  /** How far the worst value is from the reference, and how far rounding could have put it. JSON has null for infinity. */
  readonly error?: number | undefined;
  readonly tolerance?: number | undefined;
}

/** What one stage learned. */
export interface Outcome {
  readonly facts: readonly string[];
  readonly findings: readonly Finding[];
}

export const STAGES = ['host', 'file', 'weights', 'operations', 'output'] as const;
export type StageName = (typeof STAGES)[number];

export interface StageReport extends Outcome {
  readonly stage: StageName;
  readonly status: 'ok' | 'warning' | 'fault' | 'skipped';
}

export interface Diagnosis {
  readonly healthy: boolean;
  /** The first place that is wrong. */
  readonly fault?: (Finding & { readonly stage: StageName }) | undefined;
  readonly stages: readonly StageReport[];
}

export const isFault = ({ severity }: Finding): boolean => severity === 'fault';

/** The layer of a name such as `blk.3.attend`. */
export function layerOf(name: string): number | undefined {
  const [, layer] = /^blk\.(\d+)\./.exec(name) ?? [];
  return layer === undefined ? undefined : Number(layer);
}

/** Whether the machine or the program is the likelier cause depends on how many ranks are wrong. */
export function faultOnRanks(ranks: readonly number[], checked: number): Omit<Finding, 'message'> {
  const elsewhere = 'try --device cpu or another --tp, and report the output of --json as a bug';
  const advice =
    ranks.length === checked
      ? `No rank gets this right, so a kernel or a layout is the likely cause: ${elsewhere}.`
      : 'Other ranks get this right. Run again with the GPUs in another order (--devices): a fault that follows a GPU ' +
        `lies in that card, its link or the kernels for its generation. If it stays with the rank, ${elsewhere}.`;
  return { severity: 'fault', advice, rank: ranks[0], ranks };
}

function placeOf({ rank, ranks, layer, operation, tensor, step }: Finding): string {
  const others = ranks?.filter((other) => other !== rank) ?? [];
  const also = others.length > 0 ? ` (and ${others.join(', ')})` : '';
  return Object.entries({ rank: rank === undefined ? undefined : rank + also, layer, operation, tensor, step })
    .flatMap(([label, value]) => (value === undefined ? [] : `${label} ${value}`))
    .join(', ');
}

export function formatStage({ stage, status, facts, findings }: StageReport): string {
  const lines = findings.flatMap((finding) => [
    [finding.severity === 'fault' ? 'FAULT' : 'warning', placeOf(finding)].filter(Boolean).join(' at '),
    `  ${finding.message}`,
    `  ${finding.advice}`,
  ]);
  return [`${STAGES.indexOf(stage) + 1}. ${stage}: ${status}`, ...facts, ...lines].join('\n   ');
}
