// Each `route` and `indexer_top_k` of the trunk still runs, but into buffers of its own. The operations after it read the
// reference's choices instead, and ours are compared with those once the step has ended.
import { readRows } from './steps.mjs';

/** A graph may run more rows than the step has, up to this many. */
const PADDED_ROWS = 256;

// recipes/choices.py gives the letters' meaning.
const isChosen = (letter) => letter < 'a';
const marginOf = (letter) => (/a/i.test(letter) ? Number.MAX_VALUE : 2 ** -(parseInt(letter, 36) - 10));

function chosenIn(letters) {
  const chosen = [];
  for (let candidate = 0; candidate < letters.length; candidate++)
    if (isChosen(letters[candidate])) chosen.push(candidate);
  return chosen;
}

/** `Chooser.compare` gives a `ChoiceReport` (test/support/conformance/forced-run.ts). */
class Chooser {
  constructor(device, name) {
    this.device = device;
    this.name = name;
    this.layer = name.split('.')[1];
  }

  /** `rows` holds, for each row that chose, the reference's letters, our choice, and how to name a candidate in it. */
  report(kind, rows) {
    const report = { kind, name: this.name, rows: rows.length, differing: 0, margin: 0, weightError: 0 };
    for (const { letters, ours, idOf, weightError } of rows) {
      const own = new Set(ours);
      let [differs, known] = [false, 0];
      for (let candidate = 0; candidate < letters.length; candidate++) {
        const isOurs = own.has(idOf(candidate));
        known += Number(isOurs);
        if (isOurs === isChosen(letters[candidate])) continue;
        differs = true;
        report.margin = Math.max(report.margin, marginOf(letters[candidate]));
      }
      if (known !== ours.length) throw new Error(`${this.name} chose something twice, or what is no candidate`);
      report.differing += Number(differs);
      if (!differs && weightError) report.weightError = Math.max(report.weightError, weightError());
    }
    return report;
  }
}

class Router extends Chooser {
  constructor(device, { name, experts, weights }) {
    super(device, name);
    const buffers = () => ({ experts: device.createBuffer(experts), weights: device.createBuffer(weights) });
    [this.own, this.forced] = [buffers(), buffers()];
  }

  force(rows) {
    const { rows: capacity, width } = this.forced.experts;
    const size = Math.min(capacity, Math.max(rows.length, PADDED_ROWS)) * width;
    const [experts, weights] = [new Int32Array(size).fill(-1), new Float32Array(size)];
    for (const [row, { position, layers, tokens }] of rows.entries()) {
      if (position < 0) continue;
      const at = Math.min(position, tokens.length - 1);
      experts.set(chosenIn(layers[this.layer].experts[at]), row * width);
      weights.set(layers[this.layer].weights[at], row * width);
    }
    this.device.write(this.forced.experts, experts);
    this.device.write(this.forced.weights, weights);
  }

  compare(rows) {
    const { width } = this.own.experts;
    const [experts, weights] = [this.own.experts, this.own.weights].map((it) => readRows(this.device, it, rows.length));
    const compared = rows.flatMap(({ follows, position, layers }, row) => {
      if (!follows) return [];
      const [letters, due] = [layers[this.layer].experts[position], layers[this.layer].weights[position]];
      const ours = experts.subarray(row * width, (row + 1) * width);
      const weightError = () => {
        const gaps = chosenIn(letters).map((id, k) => Math.abs(weights[row * width + ours.indexOf(id)] - due[k]));
        return gaps.every(Number.isFinite) ? Math.max(...gaps) / Math.max(...due) : Number.MAX_VALUE;
      };
      return { letters, ours, idOf: (expert) => expert, weightError };
    });
    return this.report('experts', compared);
  }
}

class Indexer extends Chooser {
  constructor(device, { name, selection, poolSize = 1 }) {
    super(device, name);
    this.poolSize = poolSize;
    [this.own, this.forced] = [0, 1].map(() => ({ selection: device.createBuffer(selection) }));
  }

  selects(position) {
    return Math.floor((position + 1) / this.poolSize) > this.forced.selection.width;
  }

  /** With pools, those are the candidates. */
  idsOf(slotOf) {
    return (candidate) => slotOf(candidate * this.poolSize) / this.poolSize;
  }

  force(rows) {
    const { width } = this.forced.selection;
    const slots = new Int32Array(rows.length * width);
    for (const [row, { position, layers, tokens, slotOf }] of rows.entries()) {
      if (!this.selects(position)) continue;
      slots.set(
        chosenIn(layers[this.layer].keys[Math.min(position, tokens.length - 1)]).map(this.idsOf(slotOf)),
        row * width,
      );
    }
    this.device.write(this.forced.selection, slots);
  }

  compare(rows) {
    const { width } = this.own.selection;
    const slots = readRows(this.device, this.own.selection, rows.length);
    const compared = rows.flatMap(({ follows, position, layers, slotOf }, row) => {
      if (!follows || !this.selects(position)) return [];
      const ours = slots.subarray(row * width, (row + 1) * width);
      return { letters: layers[this.layer].keys[position], ours, idOf: this.idsOf(slotOf) };
    });
    return this.report('keys', compared);
  }
}

export class ForcedChoices {
  /** By the operation's name, since a rank compiles each of them several times. */
  #choosers = new Map();

  constructor(device) {
    this.device = device;
  }

  /** A reader is rewired by the buffer that it names, so one that names the wrong buffer still reads the wrong one. */
  rewire(operations) {
    const trunkEnd = operations.findIndex(({ kind }) => kind === 'sample');
    const choosers = [];
    const replacements = new Map();
    const replaced = (buffer) => replacements.get(buffer?.id) ?? buffer;
    const rewired = operations.map((operation, index) => {
      if (index > trunkEnd) return operation;
      const { kind, routed, selection } = operation;
      // Under a sharded cache, two operations each select for some of the rows.
      const name = operation.name.replace('select_gathered', 'select_keys');
      if (kind === 'mla_attention' || kind === 'mla_shard_attention')
        return { ...operation, selection: replaced(selection) };
      if (routed)
        return {
          ...operation,
          routed: { ...routed, experts: replaced(routed.experts), weights: replaced(routed.weights) },
        };
      const Kind = { route: Router, indexer_top_k: Indexer }[kind];
      if (!Kind) return operation;
      if (!this.#choosers.has(name)) this.#choosers.set(name, new Kind(this.device, { ...operation, name }));
      const chooser = this.#choosers.get(name);
      if (!choosers.includes(chooser)) choosers.push(chooser);
      for (const [field, buffer] of Object.entries(chooser.forced)) replacements.set(operation[field].id, buffer);
      return { ...operation, ...chooser.own };
    });
    return { rewired, choosers };
  }
}
