// The model's weights, whole and by the formulas' names. It restates how tensors are packed on purpose: had it asked
// the tensor table or the shard plan, a mistake there would be made twice and pass.
import type { TensorInfo } from '../../gguf/header.js';
import type { ModelConfig } from '../../model/config.js';
import { type Model, tensorOf } from '../../model/model.js';
import { colsOf, type PlainFile, rowsOf } from './file.js';

/** Heads and experts follow each other down the rows. */
export interface PlainMatrix {
  readonly tensor: string;
  readonly rows: number;
  readonly cols: number;
  row(index: number): Float32Array;
  /** Consecutive rows of one head or expert. */
  run(first: number, count: number): Float32Array[];
}

export class PlainModel {
  readonly config: ModelConfig;

  constructor(
    readonly model: Model,
    private readonly file: PlainFile,
  ) {
    this.config = model.config;
  }

  has(name: string): boolean {
    return this.model.file.tensors.has(name) || this.inFusedQkv(name) !== undefined;
  }

  vector(tensor: string): Float32Array {
    const fused = this.inFusedQkv(tensor);
    const values = this.whole(fused?.tensor ?? tensorOf(this.model.file, tensor)).row(0);
    return fused ? values.subarray(fused.first, fused.first + fused.count) : values;
  }

  /** By the name of a weight of the forward pass, such as `blk.3.attn_q_plain`. */
  matrix(name: string): PlainMatrix {
    const [, at = '', part = name] = /^(blk\.\d+\.)(.*)$/.exec(name) ?? [];
    const { plain, rotary, value } = this.config.attention;
    const find = (...parts: string[]): TensorInfo | undefined =>
      parts.map((each) => this.model.file.tensors.get(`${at}${each}.weight`)).find(Boolean);
    const own = find(part);
    const queries = find('attn_q_b', 'attn_q');
    const keysAndValues = this.config.attention.jointKeyValue ? find('attn_kv_b') : undefined;
    const gateAndUp = find('ffn_gate_up_exps');
    const width = this.config.experts?.width ?? 0;
    const fused = this.inFusedQkv(`${name}.weight`);
    if (fused) return this.stripes(fused.tensor, rowsOf(fused.tensor), fused.first, fused.count);
    if (part === 'attn_q_plain' && queries) return this.stripes(queries, plain + rotary, 0, plain);
    if (part === 'attn_q_rotary' && queries) return this.stripes(queries, plain + rotary, plain, rotary);
    if (part === 'attn_k_b' && keysAndValues) return this.transposedStripes(keysAndValues, plain + value, plain);
    if (part === 'attn_v_b' && keysAndValues) return this.stripes(keysAndValues, plain + value, plain, value);
    if (part === 'ffn_gate_exps' && gateAndUp) return this.stripes(gateAndUp, 2 * width, 0, width);
    if (part === 'ffn_up_exps' && gateAndUp) return this.stripes(gateAndUp, 2 * width, width, width);
    return this.whole(own ?? tensorOf(this.model.file, `${name}.weight`));
  }

  /** Where a weight or bias of the queries, keys or values lies, in a file that holds the three as one. */
  private inFusedQkv(name: string): { tensor: TensorInfo; first: number; count: number } | undefined {
    const [, stem, part, ending] = /^(.*\.attn_)([qkv])(\.\w+)$/.exec(name) ?? [];
    const tensor = part && this.model.file.tensors.get(`${stem}qkv${ending}`);
    const { heads, value, grouped } = this.config.attention;
    if (!tensor || !grouped) return undefined;
    if (part === 'q') return { tensor, first: 0, count: heads * value };
    const count = grouped.keyHeads * value;
    return { tensor, first: heads * value + (part === 'v' ? count : 0), count };
  }

  private whole(tensor: TensorInfo): PlainMatrix {
    return this.stripes(tensor, 1, 0, 1);
  }

  /** Of every `period` rows, the `count` from `offset`. */
  private stripes(tensor: TensorInfo, period: number, offset: number, count: number): PlainMatrix {
    return plainMatrix(tensor, (rowsOf(tensor) / period) * count, colsOf(tensor), (first, length) =>
      this.file.rows(tensor, Math.floor(first / count) * period + offset + (first % count), length),
    );
  }

  /** Of every `period` rows, the first `count`, transposed. */
  private transposedStripes(tensor: TensorInfo, period: number, count: number): PlainMatrix {
    const height = colsOf(tensor);
    const stripes: Float32Array[][] = [];
    return plainMatrix(tensor, (rowsOf(tensor) / period) * height, count, (first, length) => {
      const index = Math.floor(first / height);
      stripes[index] ??= this.file.rows(tensor, index * period, count);
      const stripe = stripes[index];
      return Array.from({ length }, (_, i) => Float32Array.from(stripe, (row) => row[(first + i) % height] as number));
    });
  }
}

function plainMatrix({ name }: TensorInfo, rows: number, cols: number, run: PlainMatrix['run']): PlainMatrix {
  return { tensor: name, rows, cols, run, row: (index) => run(index, 1)[0] as Float32Array };
}
