// The norms that queries and keys pass through on their way to the cache, and the rounding to float16.
#include "kernels/cpu/attention.h"
#include "kernels/cpu/isa/floats.h"

namespace octavo::cpu::OCTAVO_ISA {
namespace {

float inverse_deviation(const float* input, int width, float mean, float epsilon) {
  Floats squares{};
  for (int i = 0; i < width; i += kLanes) {
    const Floats centred = load(input + i) - mean;
    squares += centred * centred;
  }
  return 1 / __builtin_sqrtf(lane_sum(squares) / width + epsilon);
}

}  // namespace

void normalize_rms(const float* input, const float* weight, int width, float epsilon, float* output) {
  const float scale = inverse_deviation(input, width, 0, epsilon);
  for (int i = 0; i < width; i += kLanes) store(output + i, load(input + i) * scale * load(weight + i));
}

void normalize_layer(const float* input, const float* weight, const float* bias, int width, float epsilon,
                     float* output) {
  Floats sums{};
  for (int i = 0; i < width; i += kLanes) sums += load(input + i);
  const float mean = lane_sum(sums) / width, scale = inverse_deviation(input, width, mean, epsilon);
  for (int i = 0; i < width; i += kLanes) {
    store(output + i, (load(input + i) - mean) * scale * load(weight + i) + load(bias + i));
  }
}

void pool_keys(float* keys, const float* logits, int count, int width) {
  for (int i = 0; i < width; i += kLanes) {
    Floats largest = load(logits + i), sum{}, total{};
    for (int place = 1; place < count; place++) largest = max(largest, load(logits + place * width + i));
    for (int place = 0; place < count; place++) {
      const Floats weight = exp(load(logits + place * width + i) - largest);
      sum += weight * load(keys + place * width + i);
      total += weight;
    }
    store(keys + i, sum / total);
  }
}

void narrow_key(const float* values, int width, uint16_t* key) {
#if defined(__AVX2__)
  for (int i = 0; i < width; i += 8) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(values + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(key + i), halves);
  }
#else
  for (int i = 0; i < width; i++) key[i] = float_to_half(values[i]);
#endif
}

}  // namespace octavo::cpu::OCTAVO_ISA
