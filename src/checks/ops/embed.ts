import { narrowest, typeOf } from '../matmul.js';
import type { Expected, OpCheck } from '../types.js';

export const embed: OpCheck<'embed'> = {
  cases(op) {
    const [type, width] = [typeOf(op.table), narrowest(typeOf(op.table))];
    return [
      {
        variant: type.name,
        build: (data) => data.like(op, { table: data.matrix(type, 1, 16, width), firstToken: 2 }, width),
      },
    ];
  },

  reference({ rows, table, firstToken, output }, context) {
    const expected = (row: number): Expected => {
      const entry = (context.row(rows, row)?.token ?? -1) - firstToken;
      const [values] = entry >= 0 && entry < table.rows ? context.setup.matrixRows(table, 0, entry, 1) : [];
      return { values: values ?? new Float32Array(table.cols) };
    };
    return [{ what: 'the embedding', buffer: output, weight: table, everyRow: true, expected }];
  },
};
