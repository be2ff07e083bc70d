// What happens to activations between matmuls: SwiGLU, and laying them out in runs of 32, quantized or not.
// Each is a pass over data that is in the cache, and costs a few percent of the matmul that follows.
#include "kernels/cpu/isa/words.h"
#include "kernels/cpu/matmul.h"

namespace octavo::cpu::OCTAVO_ISA {
namespace {

constexpr int kVectors = kRun / kLanes;

// Compared as integers, so that a NaN is the largest of all. 0x7fffffff clears the sign.
float largest_magnitude(const float* values) {
  const auto larger = [](Floats a, Floats b) { return Floats(Ints(a) > Ints(b) ? Ints(a) : Ints(b)); };
  Floats largest{};
  for (int v = 0; v < kVectors; v++) largest = larger(largest, Floats(Ints(load(values + v * kLanes)) & 0x7fffffff));
  return fold(largest, larger);
}

RunSums run_sums(const Floats (&halves)[2], float scale) {
  const float first = lane_sum(halves[0]), second = lane_sum(halves[1]);
  return {(first + second) * scale, {first * scale, second * scale}};
}

// `write(codes, words)` stores a vector of codes, which lie in the low bits of its words.
template <typename Run, int kLargest, typename Write>
OCTAVO_INLINE void quantize_runs(const float* values, int count, void* runs, const Write& write) {
  // Floats near this are 1 apart, so adding it leaves the nearest integer in a float's low bits.
  constexpr float kRounder = 0x1.8p23f;
  for (auto* run = static_cast<Run*>(runs); count > 0; count -= kRun, run++, values += kRun) {
    const float largest = largest_magnitude(values);
    const float inverse = largest > kLargest * 1e-38f ? kLargest / largest : 0;
    Floats halves[2] = {};
    OCTAVO_UNROLL for (int v = 0; v < kVectors; v++) {
      const Floats shifted = load(values + v * kLanes) * inverse + kRounder;
      write(run->codes + v * kLanes, Words(shifted));
      halves[2 * v / kVectors] += shifted - kRounder;
    }
    run->scale = largest / kLargest;
    run->sums = run_sums(halves, run->scale);
  }
}

}  // namespace

void make_int8_runs(const float* values, int count, void* runs) {
  quantize_runs<Int8Run, INT8_MAX>(values, count, runs, [](int8_t* to, Words words) {
    const LaneBytes codes = __builtin_convertvector(__builtin_convertvector(words, LaneShorts), LaneBytes);
    __builtin_memcpy(to, &codes, sizeof codes);
  });
}

void make_int16_runs(const float* values, int count, void* runs) {
  quantize_runs<Int16Run, INT16_MAX>(values, count, runs, [](int16_t* to, Words words) {
    Words order, paired;
    OCTAVO_UNROLL for (int lane = 0; lane < kLanes; lane++) order[lane] = lane / 4 * 4 + lane % 2 * 2 + lane / 2 % 2;
#if defined(__clang__)
    for (int lane = 0; lane < kLanes; lane++) paired[lane] = words[order[lane]];
#else
    paired = __builtin_shuffle(words, order);
#endif
    const LaneShorts codes = __builtin_convertvector(paired, LaneShorts);
    __builtin_memcpy(to, &codes, sizeof codes);
  });
}

void make_float_runs(const float* values, int count, void* runs) {
  Floats factors;
  OCTAVO_UNROLL for (int lane = 0; lane < kLanes; lane++) factors[lane] = 1.0f / (1 << FloatRun::code_shift(lane));
  for (auto* run = static_cast<FloatRun*>(runs); count > 0; count -= kRun, run++, values += kRun) {
    Floats halves[2] = {};
    OCTAVO_UNROLL for (int v = 0; v < kVectors; v++) {
      const Floats some = load(values + v * kLanes);
      store(run->values + v * kLanes, some * factors);
      halves[2 * v / kVectors] += some;
    }
    run->sums = run_sums(halves, 1);
  }
}

void swiglu(float* gate, const float* up, int count, float limit) {
  // A NaN passes through.
  const auto capped = [limit](Floats values) { return values > limit ? splat(limit) : values; };
  for (int i = 0; i < count; i += kLanes) {
    const Floats value = capped(load(gate + i));
    store(gate + i, value / (1.0f + exp(-value)) * -capped(-capped(load(up + i))));
  }
}

}  // namespace octavo::cpu::OCTAVO_ISA
