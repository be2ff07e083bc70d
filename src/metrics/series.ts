// The only module that knows prom-client.
import { Counter, Gauge, Histogram, Registry } from 'prom-client';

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

/** Makes series that carry `shared` labels. Each of `variants` is one series, which exists at zero from the start. */
export class SeriesSet {
  private readonly registry = new Registry();
  readonly contentType: string = this.registry.contentType;

  constructor(private readonly shared: Labels) {}

  gauge(name: string, help: string, variants: readonly Labels[] = [{}]): Recorder {
    const gauge = new Gauge(this.configure(name, help, variants));
    for (const variant of variants) gauge.set(this.labelled(variant), 0);
    return (value, labels) => gauge.set(this.labelled(labels), value);
  }

  counter(name: string, help: string, variants: readonly Labels[] = [{}]): Recorder {
    const counter = new Counter(this.configure(name, help, variants));
    for (const variant of variants) counter.inc(this.labelled(variant), 0);
    return (value, labels) => counter.inc(this.labelled(labels), value);
  }

  histogram(name: string, help: string, buckets: readonly number[], variants: readonly Labels[] = [{}]): Recorder {
    const histogram = new Histogram({ ...this.configure(name, help, variants), buckets: [...buckets] });
    for (const variant of variants) histogram.zero(this.labelled(variant));
    return (value, labels) => histogram.observe(this.labelled(labels), value);
  }

  /** A gauge that is always 1 and speaks through its labels. Calling it again replaces them. */
  info(name: string, help: string, labels: Labels): void {
    this.registry.removeSingleMetric(name);
    this.gauge(name, help, [labels])(1, labels);
  }

  async render(): Promise<string> {
    const families = (await this.registry.metrics()).trimEnd().split('\n\n').map(untypeHistogram);
    // Queries written for vLLM select on bounds as Python prints them.
    return `${families.join('\n\n').replace(/^([\w:]+_bucket\{le="\d+)"/gm, '$1.0"')}\n`;
  }

  private labelled(labels: Labels | undefined): Labels {
    return { ...this.shared, ...labels };
  }

  private configure(name: string, help: string, [first]: readonly Labels[]) {
    return { name, help, labelNames: Object.keys(this.labelled(first)), registers: [this.registry] };
  }
}
