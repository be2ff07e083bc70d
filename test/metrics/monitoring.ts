// The queries in the shipped dashboard and alert rules.
import { readFileSync } from 'node:fs';
import { parse } from 'yaml';
import { packagePath } from '../../src/package-root.js';

export const ALERTS_PATH: string = packagePath('configs/prometheus-alerts.yaml');

export function alertRules(): { alert: string; expr: string }[] {
  return parse(readFileSync(ALERTS_PATH, 'utf8')).groups.flatMap(({ rules }: { rules: unknown[] }) => rules);
}

/** With Grafana's variables still in them. */
export function dashboardQueries(): string[] {
  const { panels } = JSON.parse(readFileSync(packagePath('configs/grafana-dashboard.json'), 'utf8'));
  return (panels as { targets: { expr: string }[] }[]).flatMap(({ targets }) => targets.map(({ expr }) => expr));
}
