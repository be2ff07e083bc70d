// What comes before the first layer and after the last.
import type { BeginStep, PickOutputs, Sample } from '../../addon/ops.js';
import { OutputStatus, SAMPLE } from '../../channel/layout.js';
import { ResultReader } from '../../channel/result-reader.js';
import { anglesAt, joined, largest, logSumExp } from '../plain/formulas.js';
import { SINGLE } from '../tolerance.js';
import type { Check } from './site.js';

export const checkBeginStep: Check<BeginStep> = async (site) => {
  await site.run();
  const { script, step } = site.context;
  const rotations = site.everyRow.map((row) => {
    const angles = [...anglesAt(site.config, site.positionOf(row))];
    return Float32Array.from(angles.flatMap((angle) => [Math.cos(angle), Math.sin(angle)]));
  });
  await site.each(async ({ rank, op }) => {
    const subject = { rank, what: 'the rotation' };
    for (const [row, actual] of (await site.readInts(rank, op.paging.rows, site.everyRow)).entries()) {
      const position = site.positionOf(row);
      const due = [step.tokens[row], position, 0, script.slotOf(position)].join(', ');
      if (actual.join(', ') === due) continue;
      site.complain(subject, `row ${row} has the token, position, sequence and slot ${actual.join(', ')}, not ${due}`);
    }
    await site.expectStored(subject, op.rotation, rotations, site.everyRow);
  });
};

export const checkPickOutputs: Check<PickOutputs> = async (site) => {
  await site.run();
  const rows = site.context.step.outputs.map(({ row }) => row);
  await site.each(async ({ rank, op }) => {
    const expected = await site.read(rank, op.input, rows);
    await site.expectStored({ rank, what: 'the picked hidden state' }, op.output, expected, [...rows.keys()]);
  });
};

export const checkSample: Check<Sample> = async (site) => {
  const { step, noise, words } = site.context;
  const outputs = noise.sample(step.outputs.length, site.rows.length);
  const parts = await site.each(({ rank, op }) => site.read(rank, op.logits, outputs));
  await site.run();
  const results = await site.each(({ rank, op }) => site.readInts(rank, op.results, [0]));

  for (const [index, output] of outputs.entries()) {
    const logits = joined(parts.map((rows) => rows[index] as Float32Array));
    const total = logSumExp(logits);
    const ranked = logits.toSorted().reverse();
    const spread = 1 + largest(logits.map(Math.abs));
    for (const [place, { rank }] of site.shares.entries()) {
      const subject = { rank, what: 'the log-probability' };
      const reader = new ResultReader(words, results[place]?.[0] as Int32Array);
      const target = reader.target(output) === SAMPLE ? logits.indexOf(ranked[0] as number) : reader.target(output);
      if (reader.status(output) !== OutputStatus.ok || reader.token(output) !== target)
        site.complain(
          subject,
          `output ${output} is token ${reader.token(output)} with status ${reader.status(output)}, not token ${target}`,
        );
      const expectOf = (token: number, actual: number): void =>
        site.expect(subject, [output, token], actual, { value: (logits[token] as number) - total, spread }, SINGLE);
      expectOf(target, reader.logprob(output));
      const count = reader.topCount(output);
      for (let entry = 0; entry < count; entry++) {
        const token = reader.entryToken(output, entry);
        expectOf(token, reader.entryValue(output, entry));
        if ((logits[token] as number) < (ranked[count - 1] as number))
          site.complain(subject, `output ${output} lists token ${token} among its best ${count}, which it is not`);
      }
    }
  }
};
