// The gated delta rule: S = diag(decay) S;  S += beta k (v - S^T k)^T;  output = S^T q.
//
// A strip of 16 values needs no other, so it stays in the L1 cache for all of a call's positions. One pass over its
// keys updates it, reads the output off it, and makes the next position's S^T k. In prefill the multiply-adds bound the
// speed, and in decode the state's trip to memory. A position's bits do not depend on how the positions are batched.
#include "kernels/cpu/kda.h"

#include "kernels/cpu/isa/floats.h"
#include "kernels/kda.h"

namespace octavo::cpu::OCTAVO_ISA {
namespace {

constexpr int kVectors = kKdaStrip / kLanes;
// Keys go to this many sums in turn, so that no addition waits for the one before.
constexpr int kChains = kVectors < 4 ? 2 : 1;

struct Sums {
  Floats parts[kChains][kVectors] = {};

  Floats total(int vector) const {
    return kChains == 1 ? parts[0][vector] : parts[0][vector] + parts[kChains - 1][vector];
  }
};

Floats sigmoid(Floats x) { return 1.0f / (1.0f + exp(-x)); }

template <typename Visit>
[[gnu::always_inline]] inline void for_each_cell(int dim, const Visit& visit) {
  for (int first = 0; first < dim; first += kChains) {
#pragma GCC unroll 4
    for (int i = 0; i < kChains * kVectors; i++) visit(first + i / kVectors, i / kVectors, i % kVectors);
  }
}

void advance_strip(float* strip, int first_value, float* lines, const float* betas, int count, int dim) {
  const auto cell = [strip](int key, int vector) { return strip + key * kKdaStrip + vector * kLanes; };
  Sums recalled;
  for_each_cell(dim, [&](int key, int chain, int vector) {
    recalled.parts[chain][vector] += load(cell(key, vector)) * lines[kDecayedKeyLine * dim + key];
  });
  for (int position = 0; position < count; position++, lines += kKdaLines * dim) {
    const float *queries = lines + kQueryLine * dim, *keys = lines + kKeyLine * dim, *decays = lines + kDecayLine * dim;
    const float* next_keys = lines + (position + 1 < count ? kKdaLines * dim : 0) + kDecayedKeyLine * dim;
    Floats deltas[kVectors];
    for (int v = 0; v < kVectors; v++)
      deltas[v] = (load(lines + kValueLine * dim + first_value + v * kLanes) - recalled.total(v)) * betas[position];
    Sums outputs, next;
    for_each_cell(dim, [&](int key, int chain, int vector) {
      const Floats updated = load(cell(key, vector)) * decays[key] + deltas[vector] * keys[key];
      outputs.parts[chain][vector] += updated * queries[key];
      next.parts[chain][vector] += updated * next_keys[key];
      store(cell(key, vector), updated);
    });
    recalled = next;
    for (int v = 0; v < kVectors; v++) store(lines + kOutputLine * dim + first_value + v * kLanes, outputs.total(v));
  }
}

}  // namespace

void kda_convolve(const float* const* inputs, const float* weights, int taps, int dim, float length, float epsilon,
                  float* output) {
  Floats squares{};
  for (int i = 0; i < dim; i += kLanes) {
    Floats sum{};
    for (int tap = 0; tap < taps; tap++) {
      if (inputs[tap]) sum += load(weights + tap * dim + i) * load(inputs[tap] + i);
    }
    sum *= sigmoid(sum);
    squares += sum * sum;
    store(output + i, sum);
  }
  if (length == 0) return;
  const float scale = length / __builtin_sqrtf(lane_sum(squares) + epsilon);
  for (int i = 0; i < dim; i += kLanes) store(output + i, load(output + i) * scale);
}

void kda_decay(const float* forget, const float* bias, float rate, float bound, int dim, float* lines) {
  for (int i = 0; i < dim; i += kLanes) {
    const Floats decay = exp(bound * sigmoid(-rate * (load(forget + i) + load(bias + i))));
    store(lines + kDecayLine * dim + i, decay);
    store(lines + kDecayedKeyLine * dim + i, decay * load(lines + kKeyLine * dim + i));
  }
}

void kda_advance(float* state, float* lines, const float* betas, int count, int dim) {
  for (int first = 0; first < dim; first += kKdaStrip)
    advance_strip(state + first * dim, first, lines, betas, count, dim);
}

void kda_gate(float* values, const float* gate, int dim) {
  for (int i = 0; i < dim; i += kLanes) store(values + i, load(values + i) * sigmoid(load(gate + i)));
}

}  // namespace octavo::cpu::OCTAVO_ISA
