// The sampler's randomness, by the Gumbel-max trick: the token with the largest logit + Gumbel noise is a sample from
// the softmax, so ranks need only compare their best. The noise is a hash of (seed, position, token), so it does not
// depend on the batch, the rank count or the back end.
#pragma once

#include <math.h>

#include <cstdint>

#ifdef __CUDACC__
#define OCTAVO_SAMPLER __device__ __forceinline__
#else
#define OCTAVO_SAMPLER inline
#endif

namespace octavo::sampler {

// A SplitMix64 sequence for each seed and position, indexed by the token.
class Noise {
 public:
  // No noise is below this.
  static constexpr float kLowest = -3.0f;

  OCTAVO_SAMPLER Noise(uint32_t seed_low, uint32_t seed_high, int32_t position)
      : stream_(element(element(uint64_t{seed_high} << 32 | seed_low, 0), position)) {}

  OCTAVO_SAMPLER uint64_t bits(int32_t token) const { return element(stream_, token); }

  // Large noise comes from small uniforms, where floats are dense, so the tail uses all 64 bits.
  static OCTAVO_SAMPLER float gumbel(uint64_t bits) {
    const float uniform = fminf(static_cast<float>(bits | 1) * 0x1p-64f, 1 - 0x1p-24f);
    return -logf(-log1pf(-uniform));
  }

  // An upper bound on gumbel(bits) with no logarithm: most tokens lose even with this. The noise is at most
  // -ln(uniform), which is at most (leading zeros + 1) * ln 2, and ln 2 < 0.75.
  static OCTAVO_SAMPLER float bound(uint64_t bits) {
#ifdef __CUDACC__
    const int zeros = __clzll(bits | 1);
#else
    const int zeros = __builtin_clzll(bits | 1);
#endif
    return (zeros + 1) * 0.75f;
  }

 private:
  // SplitMix64's increment and finalizer.
  static OCTAVO_SAMPLER uint64_t element(uint64_t stream, uint32_t index) {
    uint64_t x = stream + (index + uint64_t{1}) * 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
  }

  uint64_t stream_;
};

}  // namespace octavo::sampler
