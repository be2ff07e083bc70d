// The conformance tools, for use on any server: see docs/dev/testing.md.
import { Command } from 'commander';
import { checkLogprobs, describeResult, readReference } from '../support/conformance/check-logprobs.js';
import { runForced } from '../support/conformance/forced-run.js';
import { readSpec } from '../support/conformance/model-spec.js';
import { writeModel } from '../support/conformance/synth-model.js';

const program = new Command('npm run conformance --');

program
  .command('make <name> <out.gguf>')
  .description('write the model that test/conformance/models/<name>.json describes')
  .option('--holes', 'leave the weights out, as a sparse file')
  .action((name: string, path: string, { holes }: { holes?: boolean }) => writeModel(readSpec(name), path, holes));

program
  .command('check <name> <url>')
  .description("hold a server's log-probabilities against that model's reference")
  .option('--coarse', 'use the limit for int8 operands or an FP8 cache')
  .option('--tokens <count>', 'shorten the prompts', Number)
  .action(async (name: string, url: string, options: { coarse?: boolean; tokens?: number }) => {
    const results = await checkLogprobs(url, readReference(name), options);
    for (const result of results) console.log(describeResult(result));
    if (!results.every(({ ok }) => ok)) process.exitCode = 1;
  });

program
  .command('forced <name> [flags...]')
  .description(
    "serve that model with its reference's choices forced, and judge every position; serve's flags follow --",
  )
  .option('--coarse', 'use the limit for int8 operands or an FP8 cache')
  .option('--tokens <count>', 'shorten the prompts', Number)
  .action(async (name: string, flags: string[], options: { coarse?: boolean; tokens?: number }) => {
    const verdicts = await runForced(name, flags, options);
    for (const { text } of verdicts) console.log(text);
    if (!verdicts.every(({ ok }) => ok)) process.exitCode = 1;
  });

await program.parseAsync();
