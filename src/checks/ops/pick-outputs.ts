import { StepHeader, StepOutput } from '../../channel/layout.js';
import { OUTPUTS, WIDTH } from '../smoke-data.js';
import type { Expected, OpCheck } from '../types.js';

export const pickOutputs: OpCheck<'pick_outputs'> = {
  over: () => 'outputs',

  cases: (op) => [
    { build: (data) => data.like(op, { output: data.output('operand', WIDTH, OUTPUTS), results: undefined }, WIDTH) },
  ],

  reference({ step, input, output }, context) {
    const outputs = context.ints(step).subarray(context.ints(step)[StepHeader.outputsAt]);
    const expected = (index: number): Expected => ({
      values: context.floats(input, outputs[index * StepOutput.size + StepOutput.row]),
    });
    return [{ what: 'the picked hidden state', buffer: output, everyRow: true, expected }];
  },
};
