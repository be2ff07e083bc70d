// KDA's buffers, for both back ends. A sequence's state, like a snapshot, is each head's in turn:
//
//   S        [value / 16][key][value % 16], so that 16 values' columns, which need no others, lie together
//   history  [taps - 1][query, key or value][channel]: the convolution's last inputs, the oldest first
//
// Both are as of the position to which the sequence is committed. The inputs from there on lie in `pending`, a ring
// for each sequence and head that goes by position: [query, key, value or forget][channel], beta, and 3 unused floats.
#pragma once

#include "kernels/runs.h"

namespace octavo {

constexpr int kKdaStrip = 16;

enum KdaInput { kKdaQuery, kKdaKey, kKdaValue, kKdaForget, kKdaBeta };
constexpr int kKdaConvolved = 3;

struct KdaProblem {
  const StepHeader* step;
  const Run* runs;
  // These start at the launch's first row.
  const Row* rows;
  const float *inputs[kKdaBeta], *beta, *gate;
  uint8_t* output;
  int first_row, end_row;

  // These start at the rank's first head.
  const float *convolutions[kKdaConvolved], *rates, *forget_bias;
  const float* norm;
  float *state, *snapshots, *pending;
  int heads, dim, taps, pending_positions;
  float gate_bound, epsilon;

  constexpr int matrix_floats() const { return dim * dim; }
  constexpr int history_floats() const { return (taps - 1) * kKdaConvolved * dim; }
  constexpr int pending_floats() const { return 4 * (dim + 1); }
  constexpr size_t state_at(int slot, int head) const {
    return (size_t(slot) * heads + head) * (matrix_floats() + history_floats());
  }
};

// One head of a run, or of a slice of one.
struct KdaHead {
  const KdaProblem& p;
  Run run;
  int head;

  constexpr int end() const { return run.position + run.row_count; }
  constexpr size_t row_of(int position) const { return run.first_row - p.first_row + position - run.position; }

  constexpr float* state() const { return p.state + p.state_at(run.sequence, head); }
  // What the run starts from. Null stands for zeros.
  constexpr const float* source() const {
    return run.source >= 0 ? p.snapshots + p.state_at(run.source, head) : run.from > 0 ? state() : nullptr;
  }
  // Where the state before `position` is to be copied, or null.
  constexpr float* snapshot(int position) const {
    const int slot = snapshot_at(p.step, run, position);
    return slot < 0 ? nullptr : p.snapshots + p.state_at(slot, head);
  }

  constexpr float* pending(int kind, int position) const {
    const size_t ring = size_t(run.sequence) * p.heads + head;
    return p.pending + (ring * p.pending_positions + unsigned(position) % p.pending_positions) * p.pending_floats() +
           kind * p.dim;
  }

  // The head's channels of an input. Null stands for zeros, before position 0.
  constexpr const float* input(int kind, int position) const {
    if (position >= run.position) return p.inputs[kind] + (row_of(position) * p.heads + head) * p.dim;
    if (position >= run.from) return pending(kind, position);
    if (position < 0) return nullptr;
    return source() + p.matrix_floats() + ((position - run.from + p.taps - 1) * kKdaConvolved + kind) * p.dim;
  }
  constexpr float beta(int position) const {
    return position >= run.position ? p.beta[row_of(position) * p.heads + head] : *pending(kKdaBeta, position);
  }
  // Line `line` of the history before `position`.
  constexpr const float* history(int position, int line) const {
    return input(line % kKdaConvolved, position - (p.taps - 1) + line / kKdaConvolved);
  }
};

// Of q's and k's norms.
constexpr float kKdaNormEpsilon = 1e-6f;

}  // namespace octavo
