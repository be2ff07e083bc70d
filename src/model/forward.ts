// The forward pass, written once for the whole family and both back ends. It runs at load, and yields a program.
import type {
  GatedUnits,
  LogprobsMode,
  NamedOperation,
  Operation,
  Paging,
  Pairing,
  Projection,
  Sample,
} from '../addon/ops.js';
import type { DeviceBuffer, Matrix } from '../addon/types.js';
import type { ActivationName, CacheName } from './buffers.js';
import type { ExpertsConfig, ModelConfig } from './config.js';
import { groupedAttention } from './grouped-attention.js';
import type { ShardPlan } from './shard-plan.js';

/** What a rank holds on its device, by name. Asking for what it does not hold is an error. */
export interface Holdings {
  matrix(name: string): Matrix;
  floats(name: string): DeviceBuffer;
  activation(name: ActivationName): DeviceBuffer;
  cache(name: CacheName): DeviceBuffer;
}

export interface PassSettings {
  readonly pageSize: number;
  readonly logprobsMode: LogprobsMode;
  /** False leaves out the selection of keys, for steps in which no row sees more than the indexer's top-k. */
  readonly sparse: boolean;
}

export class ForwardPass {
  protected readonly operations: NamedOperation[] = [];
  protected readonly paging: Paging;

  constructor(
    protected readonly config: ModelConfig,
    protected readonly plan: ShardPlan,
    protected readonly held: Holdings,
    private readonly settings: PassSettings,
  ) {
    this.paging = { ...this.buffers('rows', 'pageTable'), pageSize: settings.pageSize };
  }

  build(): NamedOperation[] {
    const { layers, denseLayers, experts } = this.config;
    this.beginStep(this.held.cache('tokens'));
    let partial: DeviceBuffer | undefined = this.embed('token_embd');
    for (let layer = 0; layer < layers; layer++) {
      const routing = layer >= denseLayers ? experts : undefined;
      this.reduceAndNorm(`blk.${layer}.attn_norm`, partial, { first: layer === 0 });
      partial = this.attention(layer);
      this.reduceAndNorm(`blk.${layer}.${this.config.feedForwardNorm}`, partial, { exact: routing !== undefined });
      partial = this.feedForward(layer, routing);
    }
    this.reduceAndNorm('output_norm', partial, { exact: this.config.drafts });
    this.sample();
    return this.operations;
  }

  protected beginStep(tokenCache: DeviceBuffer): void {
    this.emit('begin_step', {
      kind: 'begin_step',
      paging: this.paging,
      tokenCache,
      ...this.buffers('step', 'lastSampled', 'carried', 'frequencies', 'rotation'),
    });
  }

  protected embed(weight: string): DeviceBuffer {
    const { held, paging } = this;
    const output = held.activation('partial');
    const table = held.matrix(weight);
    this.emit(weight, { kind: 'embed', rows: paging.rows, table, firstToken: this.plan.tokens.first, output });
    return output;
  }

  /** Where the ranks meet: residual += the sum of their partial results, and normed = rms(residual). */
  protected reduceAndNorm(
    name: string,
    partial: DeviceBuffer | undefined,
    { first, exact }: { first?: boolean; exact?: boolean },
  ): void {
    const { held } = this;
    this.emit(name, {
      kind: 'reduce_norm',
      partial,
      residual: held.activation('residual'),
      accumulate: !first,
      weight: held.floats(name),
      epsilon: this.config.epsilon,
      output: held.activation('normed'),
      exactOutput: exact ? held.activation('normedExact') : undefined,
    });
  }

  /** A rank with no heads has no partial result, but still takes its part in selecting keys. */
  protected attention(layer: number): DeviceBuffer | undefined {
    const at = `blk.${layer}.`;
    const { attention, indexer } = this.config;
    const hasHeads = this.plan.heads.count > 0;
    if (attention.grouped) {
      if (!hasHeads) return undefined;
      this.operations.push(
        ...groupedAttention(this.config, attention.grouped, this.plan, this.held, this.paging, layer),
      );
      return this.held.activation('partial');
    }
    const indexes = indexer?.selects[layer] === true;
    // The trunk's selections are those of other rows, so a draft block with no indexer of its own attends to all.
    const sparse = this.settings.sparse && (indexes || layer < this.config.layers);
    const selects = indexes && sparse;
    const onlyIf = (wanted: boolean, weight: string, output: ActivationName): Projection[] =>
      wanted ? [this.projection(at + weight, output)] : [];

    const queries = [
      ...onlyIf(hasHeads, 'attn_q_plain', 'plainQueries'),
      ...onlyIf(hasHeads, 'attn_q_rotary', 'rotaryQueries'),
      ...onlyIf(selects, 'indexer.attn_q_b', 'indexQueries'),
    ];
    const keys = [
      ...(attention.queryRank ? [this.projection(`${at}attn_q_a`, 'queryLatent')] : queries),
      this.projection(`${at}attn_kv_a_mqa`, 'keyLatent'),
      ...onlyIf(indexes, 'indexer.attn_k', 'indexKey'),
      ...onlyIf(selects, 'indexer.proj', 'indexHeadWeights'),
    ];
    // An error in a key stays in the cache, and can change which keys every later token selects.
    this.project(`${at}project_keys`, 'normed', keys, true);
    this.storeKeys(layer, { queries: true });
    if (attention.queryRank && queries.length > 0) this.project(`${at}project_queries`, 'queryLatentNormed', queries);
    if (selects) this.selectKeys(layer, indexer.pairing);
    if (!hasHeads) return undefined;

    this.projectHeads(`${at}attn_k_b`, 'plainQueries', 'latentQueries');
    this.emit(`${at}attend`, {
      kind: 'attend',
      paging: this.paging,
      ...this.buffers('rotation', 'latentQueries', 'rotaryQueries'),
      cache: this.held.cache(`blk.${layer}.latents`),
      selection: sparse ? this.held.activation('selection') : undefined,
      scale: attention.rope.scoreGain / Math.sqrt(attention.plain + attention.rotary),
      output: this.held.activation('attended'),
    });
    this.projectHeads(`${at}attn_v_b`, 'attended', 'values');
    this.project(`${at}attn_output`, 'values', [this.projection(`${at}attn_output`, 'partial')]);
    return this.held.activation('partial');
  }

  protected storeKeys(layer: number, { queries }: { queries: boolean }): void {
    const at = `blk.${layer}.`;
    const { held } = this;
    const { epsilon, attention, indexer } = this.config;
    this.emit(`${at}store_keys`, {
      kind: 'store_keys',
      ...this.buffers('rows', 'rotation'),
      epsilon,
      input: held.activation('keyLatent'),
      weight: held.floats(`${at}attn_kv_a_norm`),
      cache: held.cache(`blk.${layer}.latents`),
      query:
        queries && attention.queryRank
          ? {
              input: held.activation('queryLatent'),
              weight: held.floats(`${at}attn_q_a_norm`),
              output: held.activation('queryLatentNormed'),
            }
          : undefined,
      index: indexer?.selects[layer]
        ? {
            input: held.activation('indexKey'),
            weight: held.floats(`${at}indexer.k_norm`),
            bias: held.floats(`${at}indexer.k_norm.bias`),
            pairing: indexer.pairing,
            cache: held.cache(`blk.${layer}.index_keys`),
          }
        : undefined,
    });
  }

  private selectKeys(layer: number, pairing: Pairing): void {
    this.emit(`blk.${layer}.select_keys`, {
      kind: 'select_keys',
      paging: this.paging,
      ...this.buffers('rotation', 'selection'),
      pairing,
      queries: this.held.activation('indexQueries'),
      headWeights: this.held.activation('indexHeadWeights'),
      cache: this.held.cache(`blk.${layer}.index_keys`),
    });
  }

  protected feedForward(layer: number, routing: ExpertsConfig | undefined): DeviceBuffer | undefined {
    const at = `blk.${layer}.`;
    const { held, plan } = this;
    const units = (suffix: string): GatedUnits => ({
      gate: held.matrix(`${at}ffn_gate${suffix}`),
      up: held.matrix(`${at}ffn_up${suffix}`),
      down: held.matrix(`${at}ffn_down${suffix}`),
    });
    const denseSuffix = routing ? '_shexp' : '';
    const dense = plan.weights.has(`${at}ffn_down${denseSuffix}`) ? units(denseSuffix) : undefined;
    const firstUnit = plan.weights.get(`${at}ffn_down_exps`)?.firstUnit;
    const routed = routing && firstUnit && { ...units('_exps'), firstUnit, ...this.route(at, routing) };
    if (!dense && !routed) return undefined;
    const output = held.activation('partial');
    this.emit(`${at}feed_forward`, { kind: 'feed_forward', input: held.activation('normed'), dense, routed, output });
    return output;
  }

  private route(at: string, routing: ExpertsConfig): { experts: DeviceBuffer; weights: DeviceBuffer } {
    const { held } = this;
    const { gate, groups, groupsUsed, normalize, scale, hasBias } = routing;
    const choice = { experts: held.activation('experts'), weights: held.activation('expertWeights') };
    this.emit(`${at}route`, {
      kind: 'route',
      rows: this.paging.rows,
      input: held.activation('normedExact'),
      weight: held.floats(`${at}ffn_gate_inp`),
      bias: hasBias ? held.floats(`${at}exp_probs_b.bias`) : undefined,
      gate,
      groups,
      groupsUsed,
      normalize,
      scale,
      ...choice,
    });
    return choice;
  }

  /** A draft is drawn with its own rows and results. */
  protected sample(ownHead?: string, draft?: Pick<Sample, 'paging' | 'mode' | 'results'>): void {
    const { held, plan } = this;
    const picked = held.activation('picked');
    const head = ownHead ?? (plan.weights.has('output') ? 'output' : 'token_embd');
    this.emit('pick_outputs', {
      kind: 'pick_outputs',
      step: held.activation('step'),
      input: held.activation('normed'),
      output: picked,
      results: draft ? undefined : held.activation('results'),
    });
    this.emit('output', { kind: 'project', over: 'outputs', input: picked, parts: [this.projection(head, 'logits')] });
    this.emit('sample', {
      kind: 'sample',
      paging: this.paging,
      ...this.buffers('step', 'logits', 'lastSampled', 'results'),
      tokenCache: held.cache('tokens'),
      firstToken: plan.firstToken,
      mode: this.settings.logprobsMode,
      ...draft,
    });
  }

  protected project(name: string, input: ActivationName, parts: readonly Projection[], precise = false): void {
    this.emit(name, { kind: 'project', over: 'rows', input: this.held.activation(input), parts, precise });
  }

  private projectHeads(weight: string, input: ActivationName, output: ActivationName): void {
    this.emit(weight, {
      kind: 'project_heads',
      input: this.held.activation(input),
      ...this.projection(weight, output),
    });
  }

  protected projection(weight: string, output: ActivationName): Projection {
    return { weight: this.held.matrix(weight), output: this.held.activation(output) };
  }

  /** For the fields of an operation that are named as their buffers are. */
  protected buffers<Name extends ActivationName>(...names: Name[]): Record<Name, DeviceBuffer> {
    return Object.fromEntries(names.map((name) => [name, this.held.activation(name)])) as Record<Name, DeviceBuffer>;
  }

  protected emit(name: string, operation: Operation): void {
    this.operations.push({ ...operation, name });
  }
}

export function forwardPass(
  config: ModelConfig,
  plan: ShardPlan,
  held: Holdings,
  settings: PassSettings,
): NamedOperation[] {
  return new ForwardPass(config, plan, held, settings).build();
}
