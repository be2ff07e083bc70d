// The model's weights, unsharded and by the layers' names. It works out from the file how tensors are fused, on purpose:
// had it asked the layers or the shard plan, a mistake there would be made twice and pass.
import type { TensorInfo } from '../../gguf/header.js';
import type { ModelConfig } from '../../model/config.js';
import type { Model } from '../../model/model.js';
import { tensorOf } from '../../model/tensor-table.js';
import { colsOf, type ReferenceFile, rowsOf } from './file.js';

/** Heads and experts follow each other down the rows. */
export interface ReferenceMatrix {
  readonly tensor: string;
  readonly rows: number;
  readonly cols: number;
  /** Consecutive rows of one head or expert. */
  read(first: number, count: number): Float32Array[];
}

export class ReferenceModel {
  readonly config: ModelConfig;

  constructor(
    readonly model: Model,
    private readonly file: ReferenceFile,
  ) {
    this.config = model.config;
  }

  has(name: string): boolean {
    return this.model.file.tensors.has(name) || this.inFusedQkv(name) !== undefined;
  }

  vector(tensor: string): Float32Array {
    const fused = this.inFusedQkv(tensor);
    const values = this.file.rows(fused?.tensor ?? tensorOf(this.model.file, tensor), 0, 1)[0] as Float32Array;
    return fused ? values.subarray(fused.first, fused.first + fused.count) : values;
  }

  /** By the name of a weight of the forward pass, such as `blk.3.attn_q_nope`. */
  matrix(name: string): ReferenceMatrix {
    const [, at = '', part = name] = /^(blk\.\d+\.)(.*)$/.exec(name) ?? [];
    const { file } = this.model;
    const keys = file.metadata.under(this.config.architecture);
    const heads = keys.integer('attention.head_count');
    const tensor = (each: string): TensorInfo => tensorOf(file, `${at}${each}.weight`);
    const qkv = this.inFusedQkv(`${name}.weight`);
    if (qkv) return this.stripes(qkv.tensor, rowsOf(qkv.tensor), qkv.first, qkv.count);
    if (part === 'attn_q_nope' || part === 'attn_q_rope') {
      const queries = tensor(this.has(`${at}attn_q_b.weight`) ? 'attn_q_b' : 'attn_q');
      const [period, rope] = [rowsOf(queries) / heads, keys.integer('rope.dimension_count')];
      const nope = period - rope;
      return part === 'attn_q_nope'
        ? this.stripes(queries, period, 0, nope)
        : this.stripes(queries, period, nope, rope);
    }
    if ((part === 'attn_k_b' || part === 'attn_v_b') && keys.integer('attention.key_length_mla', 0) === 0) {
      const kv = tensor('attn_kv_b');
      const [period, value] = [rowsOf(kv) / heads, colsOf(tensor('attn_output')) / heads];
      const nope = period - value;
      return part === 'attn_k_b' ? this.transposedStripes(kv, period, nope) : this.stripes(kv, period, nope, value);
    }
    if ((part === 'ffn_gate_exps' || part === 'ffn_up_exps') && this.has(`${at}ffn_gate_up_exps.weight`)) {
      const width = colsOf(tensor('ffn_down_exps'));
      return this.stripes(tensor('ffn_gate_up_exps'), 2 * width, part === 'ffn_up_exps' ? width : 0, width);
    }
    return this.stripes(tensor(part), 1, 0, 1);
  }

  /** Where a weight or bias of the queries, keys or values lies, in a file that holds the three as one. */
  private inFusedQkv(name: string): { tensor: TensorInfo; first: number; count: number } | undefined {
    const [, stem, part, ending] = /^(.*\.attn_)([qkv])(\.\w+)$/.exec(name) ?? [];
    const tensor = part && this.model.file.tensors.get(`${stem}qkv${ending}`);
    if (!tensor) return undefined;
    const queries = colsOf(tensorOf(this.model.file, `${stem}output.weight`));
    if (part === 'q') return { tensor, first: 0, count: queries };
    const count = ((ending === '.bias' ? colsOf(tensor) : rowsOf(tensor)) - queries) / 2;
    return { tensor, first: queries + (part === 'v' ? count : 0), count };
  }

  /** Of every `period` rows, the `count` from `offset`. */
  private stripes(tensor: TensorInfo, period: number, offset: number, count: number): ReferenceMatrix {
    const read: ReferenceMatrix['read'] = (first, length) =>
      this.file.rows(tensor, Math.floor(first / count) * period + offset + (first % count), length);
    return { tensor: tensor.name, rows: (rowsOf(tensor) / period) * count, cols: colsOf(tensor), read };
  }

  /** Of every `period` rows, the first `count`, transposed. */
  private transposedStripes(tensor: TensorInfo, period: number, count: number): ReferenceMatrix {
    const height = colsOf(tensor);
    const stripes: Float32Array[][] = [];
    const read: ReferenceMatrix['read'] = (first, length) => {
      const index = Math.floor(first / height);
      stripes[index] ??= this.file.rows(tensor, index * period, count);
      const stripe = stripes[index];
      return Array.from({ length }, (_, i) => Float32Array.from(stripe, (row) => row[(first + i) % height] as number));
    };
    return { tensor: tensor.name, rows: (rowsOf(tensor) / period) * height, cols: count, read };
  }
}
