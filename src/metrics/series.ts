// The only module that knows prom-client. It writes the scrapes, but keeps no numbers: its metrics check and hash their
// labels at every change, which takes longer than all else that is done for a token.
import { AggregatorRegistry, prometheusContentType } from 'prom-client';
import { Distribution, Level, type Tally, Total } from './tallies.js';

export type Labels = Readonly<Record<string, string>>;
/** Sets a gauge, adds to a counter or observes in a histogram. */
export type Recorder = (value: number, labels?: Labels) => void;

/** A histogram whose name ends in `_total` fails Prometheus's lint, so its three kinds of series go out untyped. */
function untypeHistogram(family: string): string {
  const [, name, help] = /^# HELP (\S+_total) (.*)\n# TYPE \S+ histogram\n/.exec(family) ?? [];
  if (name === undefined) return family;
  const lines = family.split('\n');
  const part = (series: string): string[] => [
    `# HELP ${series} ${help}`,
    `# TYPE ${series} untyped`,
    ...lines.filter((line) => line.startsWith(`${series}{`)),
  ];
  return ['bucket', 'sum', 'count'].flatMap((suffix) => part(`${name}_${suffix}`)).join('\n');
}

class Family {
  private readonly series = new Map<string, { readonly labels: Labels; readonly tally: Tally }>();

  constructor(
    private readonly header: { readonly name: string; readonly help: string; readonly type: string },
    private readonly newTally: () => Tally,
  ) {}

  /** Within a family, labels always come in the same order. */
  tallyOf(labels: Labels): Tally {
    const key = Object.values(labels).join('\n');
    let found = this.series.get(key);
    if (!found) {
      found = { labels, tally: this.newTally() };
      this.series.set(key, found);
    }
    return found.tally;
  }

  /** In the form of prom-client's `getMetricsAsJSON`. */
  snapshot(shared: Labels): object {
    const values = [...this.series.values()].flatMap(({ labels, tally }) =>
      tally.read().map(({ suffix = '', bound, value }) => ({
        metricName: this.header.name + suffix,
        labels: { ...(bound && { le: bound }), ...shared, ...labels },
        value,
      })),
    );
    return { ...this.header, values, aggregator: 'first' };
  }
}

/** Makes series that carry `shared` labels. Each of `variants` is one series, which exists at zero from the start. */
export class SeriesSet {
  private readonly families = new Map<string, Family>();
  readonly contentType: string = prometheusContentType;

  constructor(private readonly shared: Labels) {}

  gauge(name: string, help: string, variants?: readonly Labels[]): Recorder {
    return this.add(name, new Family({ name, help, type: 'gauge' }, () => new Level()), variants);
  }

  counter(name: string, help: string, variants?: readonly Labels[]): Recorder {
    return this.add(name, new Family({ name, help, type: 'counter' }, () => new Total()), variants);
  }

  histogram(name: string, help: string, buckets: readonly number[], variants?: readonly Labels[]): Recorder {
    return this.add(name, new Family({ name, help, type: 'histogram' }, () => new Distribution(buckets)), variants);
  }

  /** A gauge that is always 1 and speaks through its labels. Calling it again replaces them. */
  info(name: string, help: string, labels: Labels): void {
    this.gauge(name, help, [labels])(1, labels);
  }

  async render(): Promise<string> {
    const snapshots = [...this.families.values()].map((family) => family.snapshot(this.shared));
    const text = await AggregatorRegistry.aggregate([snapshots]).metrics();
    return `${text.trimEnd().split('\n\n').map(untypeHistogram).join('\n\n')}\n`;
  }

  private add(name: string, family: Family, variants: readonly Labels[] | undefined): Recorder {
    this.families.set(name, family);
    if (!variants) {
      const only = family.tallyOf({});
      return (value) => only.record(value);
    }
    for (const variant of variants) family.tallyOf(variant);
    return (value, labels = {}) => family.tallyOf(labels).record(value);
  }
}
