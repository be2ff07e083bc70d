import { formatStage } from '../doctor/findings.js';
import type { Command } from './flags/help.js';
import { parseFlags } from './flags/parse.js';
import { REPORT_FLAGS } from './flags/serve-flags.js';
import { localModelPath } from './model-path.js';
import { engineSettings } from './settings.js';

/** Apart from 1, which means that the command could not run. */
const FAULT_STATUS = 2;

/** Single operations are short, so a hang need not be waited for as long as a server's step is. */
const STEP_TIMEOUT = 300;

/** One line that rewrites itself on a terminal, and a line now and then elsewhere. */
class StatusLine {
  private readonly onTerminal: boolean = process.stderr.isTTY;
  private shownAt = performance.now();

  show(message: string): void {
    if (performance.now() - this.shownAt < (this.onTerminal ? 100 : 10_000)) return;
    this.shownAt = performance.now();
    this.clear();
    process.stderr.write(this.onTerminal ? message : `${message}\n`);
  }

  clear(): void {
    if (this.onTerminal) process.stderr.write('\r\x1b[K');
  }
}

async function run(args: readonly string[]): Promise<void> {
  const { own, flags } = parseFlags(args, 'doctor', REPORT_FLAGS);
  const config = engineSettings(
    { stepTimeout: STEP_TIMEOUT, ...flags, logprobsMode: 'raw_logprobs' },
    localModelPath(flags),
  );
  const { examine } = await import('../doctor/doctor.js');
  const status = new StatusLine();
  const diagnosis = await examine(config, {
    progress: (message) => status.show(message),
    finished(report) {
      status.clear();
      if (!own.json) console.log(formatStage(report));
    },
  });
  if (own.json) console.log(JSON.stringify(diagnosis, undefined, 2));
  else
    console.log(diagnosis.fault ? `\nThe first fault is under "${diagnosis.fault.stage}".` : '\nNo fault was found.');
  if (diagnosis.fault) process.exitCode = FAULT_STATUS;
}

export const doctor: Command = {
  summary: "Find where a model's output goes wrong",
  usage: ['[MODEL] [flags]'],
  about: `Checks the host, the file, the loaded weights, every operation and the output, and names the first place that is wrong. The exit status is ${FAULT_STATUS} if there is one, and otherwise 0, warnings or not. It also takes the flags of \`serve\`, with a \`--step-timeout\` of ${STEP_TIMEOUT}.`,
  groups: { Flags: REPORT_FLAGS },
  run,
};
