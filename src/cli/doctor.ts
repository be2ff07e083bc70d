import { formatStage } from '../doctor/findings.js';
import { helpOf, JSON_FLAG, parseWith } from './own-flags.js';

const OWN_FLAGS = { json: JSON_FLAG };

/** Apart from 1, which means that the command could not run. */
const FAULT_STATUS = 2;

const ABOUT =
  'Checks the host, the file, the loaded weights, every operation and the output, and names the first place that is\n' +
  `wrong. The exit status is 0 if there is none, warnings or not, and ${FAULT_STATUS} if there is one.`;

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
  const { own, options } = parseWith(OWN_FLAGS, args);
  const { examine } = await import('../doctor/doctor.js');
  const status = new StatusLine();
  const diagnosis = await examine(options, {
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

export const doctor = {
  summary: "Find where a model's output goes wrong",
  help: (): string => helpOf('doctor', ABOUT, OWN_FLAGS),
  run,
};
