// Each function is one or two passes over a row, bound by the cache's bandwidth.
#include "kernels/cpu/reductions.h"

#include "kernels/cpu/isa/floats.h"

namespace octavo::cpu::OCTAVO_ISA {
namespace {

Floats load_tail(const float* from, int count, float padding) {
  Floats values = splat(padding);
  for (int i = 0; i < count; i++) values[i] = from[i];
  return values;
}

}  // namespace

void add_rows(float* total, const float* base, const float* const* rows, int count, int width) {
  for (int i = 0; i < width; i += kLanes) {
    Floats sum = load(rows[0] + i);
    for (int row = 1; row < count; row++) sum += load(rows[row] + i);
    store(total + i, base ? load(base + i) + sum : sum);
  }
}

void normalize_row(float* output, const float* input, const float* weight, float epsilon, int width) {
  Floats squares{};
  for (int i = 0; i < width; i += kLanes) squares += load(input + i) * load(input + i);
  const float scale = 1 / __builtin_sqrtf(lane_sum(squares) / width + epsilon);
  for (int i = 0; i < width; i += kLanes) store(output + i, load(input + i) * scale * load(weight + i));
}

float mix_streams(float* streams, const float* input, const float* mix, int count, int width) {
  Floats squares{};
  for (int at = 0; at < width; at += kLanes) {
    Floats old[4];
    for (int i = 0; i < count; i++) old[i] = load(streams + i * width + at);
    for (int j = 0; j < count; j++) {
      Floats sum = load(input + at) * (mix ? mix[j] : 1);
      for (int i = 0; mix && i < count; i++) sum += old[i] * mix[(1 + i) * count + j];
      squares += sum * sum;
      store(streams + j * width + at, sum);
    }
  }
  return lane_sum(squares);
}

void weigh_rows(float* total, const float* rows, const float* weights, int count, int width) {
  for (int at = 0; at < width; at += kLanes) {
    Floats sum{};
    for (int i = 0; i < count; i++) sum += load(rows + i * width + at) * weights[i];
    store(total + at, sum);
  }
}

float highest(const float* values, int count) {
  const int whole = count - count % kLanes;
  Floats best = load_tail(values + whole, count - whole, -__builtin_inff());
  for (int i = 0; i < whole; i += kLanes) best = max(best, load(values + i));
  return lane_max(best);
}

float exp_sum(const float* values, int count, float shift) {
  // Each batch of terms is summed separately, or a large early term would round the many small ones away.
  constexpr int kBatch = 64 * kLanes;
  const auto terms = [shift](Floats x) { return exp(x - shift) + x * 0.0f; };
  const int whole = count - count % kLanes;
  Floats total = terms(load_tail(values + whole, count - whole, -__FLT_MAX__));
  for (int start = 0; start < whole; start += kBatch) {
    Floats batch{};
    for (int i = start; i < whole && i < start + kBatch; i += kLanes) batch += terms(load(values + i));
    total += batch;
  }
  return lane_sum(total);
}

}  // namespace octavo::cpu::OCTAVO_ISA
