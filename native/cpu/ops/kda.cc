// A task is one head of one run. It works on the sequence's own state as far as the run commits, and then on a copy.
#include "kernels/cpu/kda.h"

#include "native/cpu/ops/attention_plan.h"
#include "native/program/recurrent.h"

namespace octavo::cpu {
namespace {

// The positions that go through the state together. A snapshot lies only between two such tiles.
constexpr int kTile = kSnapshotGrain, kMaxTaps = 16;

class HeadTask {
 public:
  static size_t workspace_floats(const KdaProblem& p) {
    return p.matrix_floats() + p.history_floats() + (kKdaConvolved * p.taps + kTile * kKdaLines) * p.dim;
  }

  HeadTask(Isa isa, const KdaHead& head, float* workspace)
      : isa_(isa),
        h_(head),
        p_(head.p),
        copy_(workspace),
        weights_(copy_ + p_.matrix_floats() + p_.history_floats()),
        lines_(weights_ + kKdaConvolved * p_.taps * p_.dim) {}

  void run() const {
    lay_out_weights();
    float* state = h_.state();
    if (h_.source() != state) copy_or_zero(h_.source(), p_.matrix_floats(), state);
    advance(state, h_.run.from, h_.run.commit);
    if (h_.run.commit < h_.end()) {
      std::copy_n(state, p_.matrix_floats(), copy_);
      advance(copy_, h_.run.commit, h_.end());
    }
    // Last, since both may overwrite inputs.
    write_history(h_.run.commit, copy_);
    std::copy_n(copy_ + p_.matrix_floats(), p_.history_floats(), state + p_.matrix_floats());
    for (int position = std::max(h_.run.commit, h_.run.position); position < h_.end(); position++) {
      for (int kind = 0; kind < kKdaBeta; kind++)
        std::copy_n(h_.input(kind, position), p_.dim, h_.pending(kind, position));
      *h_.pending(kKdaBeta, position) = h_.beta(position);
    }
  }

 private:
  static void copy_or_zero(const float* from, int count, float* to) {
    from ? std::copy_n(from, count, to) : std::fill_n(to, count, 0.0f);
  }

  // As [kind, tap, channel].
  void lay_out_weights() const {
    for (int kind = 0; kind < kKdaConvolved; kind++) {
      const float* from = p_.convolutions[kind] + h_.head * p_.dim * p_.taps;
      for (int tap = 0; tap < p_.taps; tap++) {
        for (int i = 0; i < p_.dim; i++) weights_[(kind * p_.taps + tap) * p_.dim + i] = from[i * p_.taps + tap];
      }
    }
  }

  void write_history(int position, float* state) const {
    for (int line = 0; line * p_.dim < p_.history_floats(); line++)
      copy_or_zero(h_.history(position, line), p_.dim, state + p_.matrix_floats() + line * p_.dim);
  }

  void advance(float* state, int first, int end) const {
    for (int count; first < end; first += count) {
      count = std::min(end - first, kTile - first % kTile);
      float betas[kTile];
      for (int i = 0; i < count; i++) {
        prepare(first + i, lines_of(i));
        betas[i] = 1 / (1 + std::exp(-h_.beta(first + i)));
      }
      OCTAVO_FOR_ISA(isa_, kda_advance)(state, lines_, betas, count, p_.dim);
      for (int i = std::max(h_.run.position - first, 0); i < count; i++) finish(first + i, lines_of(i));
      if (float* snapshot = h_.snapshot(first + count)) {
        std::copy_n(state, p_.matrix_floats(), snapshot);
        write_history(first + count, snapshot);
      }
    }
  }

  float* lines_of(int place) const { return lines_ + place * kKdaLines * p_.dim; }

  void prepare(int position, float* lines) const {
    const float lengths[] = {1 / std::sqrt(float(p_.dim)), 1, 0};
    for (int kind = 0; kind < kKdaConvolved; kind++) {
      const float* inputs[kMaxTaps];
      for (int tap = 0; tap < p_.taps; tap++) inputs[tap] = h_.input(kind, position - (p_.taps - 1) + tap);
      const auto convolve = OCTAVO_FOR_ISA(isa_, kda_convolve);
      convolve(inputs, weights_ + kind * p_.taps * p_.dim, p_.taps, p_.dim, lengths[kind], kKdaNormEpsilon,
               lines + kind * p_.dim);
    }
    const auto decay = OCTAVO_FOR_ISA(isa_, kda_decay);
    decay(h_.input(kKdaForget, position), p_.forget_bias + h_.head * p_.dim, p_.rates[h_.head], p_.gate_bound, p_.dim,
          lines);
  }

  void finish(int position, const float* lines) const {
    const size_t at = (h_.row_of(position) * p_.heads + h_.head) * p_.dim;
    float* output = reinterpret_cast<float*>(p_.output) + at;
    OCTAVO_FOR_ISA(isa_, normalize_rms)(lines + kOutputLine * p_.dim, p_.norm, p_.dim, p_.epsilon, output);
    OCTAVO_FOR_ISA(isa_, kda_gate)(output, p_.gate + at, p_.dim);
  }

  Isa isa_;
  const KdaHead& h_;
  const KdaProblem& p_;
  float *copy_, *weights_, *lines_;
};

static_assert(int{kQueryLine} == kKdaQuery && int{kKeyLine} == kKdaKey && int{kValueLine} == kKdaValue);

void require_kept_inputs(const KdaProblem& p, const Run& run) {
  const int replayed = run.position - run.from, kept = run.position + run.row_count - run.commit;
  if (run.row_count > 0 && (replayed < 0 || std::max(replayed, kept) > p.pending_positions))
    throw std::runtime_error("a run starts at position " + std::to_string(run.position) + ", from a state at " +
                             std::to_string(run.from) + ", and the inputs between are not kept");
}

}  // namespace

Kernel prepare(Device&, const MapRuns& op) {
  return [op, map = problem_of(op)](const Extent& extent) {
    for (int index = 0; index < runs_in(op.runs, extent); index++) map.map(index);
  };
}

Kernel prepare(Device& device, const Kda& op) {
  if (op.taps > kMaxTaps) throw std::runtime_error("a convolution has more than " + std::to_string(kMaxTaps) + " taps");
  const size_t thread_floats = HeadTask::workspace_floats(problem_of(op, {}));
  device.reserve_scratch(device.pool().size() * thread_floats * sizeof(float));
  return [&device, op, thread_floats](const Extent& extent) {
    const KdaProblem p = problem_of(op, extent);
    const int runs = runs_in(op.runs, extent);
    for (int index = 0; index < runs; index++) require_kept_inputs(p, p.runs[index]);
    for (int row = 0; row < extent.rows; row++) {
      if (p.rows[row].position < 0) std::fill_n(op.output.row<float>(row), op.output.width, 0.0f);
    }
    device.pool().run(runs * p.heads, [&](int task, int thread) {
      const KdaHead head{p, p.runs[task / p.heads], task % p.heads};
      float* workspace = reinterpret_cast<float*>(device.scratch()) + thread * thread_floats;
      if (head.run.row_count > 0) HeadTask(device.isa(), head, workspace).run();
    });
  };
}

}  // namespace octavo::cpu
