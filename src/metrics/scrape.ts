// A registry's metrics as vLLM's dashboards and routers expect them, which prom-client has no settings for.
import { AggregatorRegistry, type Registry } from 'prom-client';

type Labels = Readonly<Record<string, string | number>>;

/** What `getMetricsAsJSON` gives. prom-client's own type for it has `type` as a number. */
interface Family {
  readonly name: string;
  readonly help: string;
  readonly type: string;
  readonly values: readonly { readonly metricName?: string; readonly labels: Labels; readonly value: number }[];
}

/** Queries select on bounds as Python prints them. */
function withLabels(family: Family, shared: Labels): Family {
  const values = family.values.map(({ labels: { le, ...own }, ...sample }) => ({
    ...sample,
    labels: { ...(le !== undefined && { le: Number.isInteger(le) ? `${le}.0` : le }), ...shared, ...own },
  }));
  return { ...family, values };
}

function renamed(family: Family, name: string): Family {
  const values = family.values.map((sample) => ({
    ...sample,
    metricName: sample.metricName?.replace(family.name, name),
  }));
  return { ...family, name, help: `The former name of ${family.name}.`, values };
}

/** A histogram whose name ends in `_total` fails Prometheus's lint, so its three kinds of series go out untyped. */
function splitIfMisnamed(family: Family): Family[] {
  if (family.type !== 'histogram' || !family.name.endsWith('_total')) return [family];
  return ['bucket', 'sum', 'count'].map((suffix) => {
    const name = `${family.name}_${suffix}`;
    return { ...family, name, type: 'untyped', values: family.values.filter(({ metricName }) => metricName === name) };
  });
}

/** Every series gets the `shared` labels. A metric in `formerNames` goes out under both names. */
export async function scrape(
  registry: Registry,
  shared: Labels,
  formerNames: Readonly<Record<string, string>>,
): Promise<string> {
  const families = ((await registry.getMetricsAsJSON()) as unknown as Family[]).flatMap((metric) => {
    const family = withLabels(metric, shared);
    const former = formerNames[family.name];
    return former ? [family, renamed(family, former)] : splitIfMisnamed(family);
  });
  return AggregatorRegistry.aggregate([families]).metrics();
}
