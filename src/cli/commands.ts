import { bench } from './bench.js';
import { doctor } from './doctor.js';
import { evalCommand } from './eval.js';
import type { Command } from './flags/help.js';
import { parseFlags } from './flags/parse.js';
import { SERVE_GROUPS } from './flags/serve-flags.js';
import { inspect } from './inspect.js';
import { LogSink } from './log-sink.js';
import { pull } from './pull.js';
import { stopSignal } from './stop-signal.js';

const serve: Command = {
  summary: 'Serve a model over the OpenAI and Anthropic APIs',
  usage: ['[MODEL] [flags]'],
  about:
    "`MODEL` is a GGUF file, any part of a split one, their folder, or a hub name such as `unsloth/GLM-5-GGUF:UD-Q4_K_XL`. Without it the demo model is served. `no-` before a switch turns it off. vLLM's other flags are accepted with a log line, or refused by name.",
  groups: SERVE_GROUPS,
  async run(words) {
    const parsed = parseFlags(words);
    const stop = stopSignal();
    // Imported late, so that help and a misspelt flag do not wait for the whole server.
    const { serve } = await import('./serve.js');
    const output = new LogSink(1);
    await serve(parsed, stop, output).finally(async () => {
      // Even an exit would wait for the write that is stuck.
      if (!(await output.close())) process.removeAllListeners('SIGTERM').kill(process.pid, 'SIGTERM');
    });
  },
};

export const COMMANDS: Readonly<Record<string, Command>> = { serve, bench, eval: evalCommand, doctor, inspect, pull };
