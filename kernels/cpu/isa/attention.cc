// Absorbed MLA for one row: output[head] = sum over t of softmax(query[head] . key[t]) key[t][:value_dim].
//
// Keys are rows of the paged cache, and a key's first values are also its value. Each tile is read and widened once for
// all heads, which then score it, update an online softmax and add its values, in register blocks. From about four
// heads up the multiply-adds bound the speed; below that, the widening does. GQA is the same for the heads of one
// group, except that the values are a second tile.
#include "kernels/cpu/isa/key_tile.h"

namespace octavo::cpu::OCTAVO_ISA {
namespace {

constexpr float kNoScore = -__builtin_inff();

// Turns one head's scores into weights, and rescales its accumulators if its maximum has risen.
void update_softmax(float* scores, int value_dim, float* sums, float& maximum, float& total) {
  Floats highest = splat(maximum);
  for (int i = 0; i < kTileKeys; i += kLanes) highest = max(highest, load(scores + i));
  const float new_maximum = lane_max(highest);
  if (new_maximum > maximum) {
    const Floats decay = exp(splat(maximum - new_maximum));
    for (int i = 0; i < value_dim; i += kLanes) store(sums + i, load(sums + i) * decay);
    total *= decay[0];
    maximum = new_maximum;
  }
  Floats added{};
  for (int i = 0; i < kTileKeys; i += kLanes) {
    const Floats weights = exp(load(scores + i) - new_maximum);
    store(scores + i, weights);
    added += weights;
  }
  total += lane_sum(added);
}

// sums[head] += sum over keys of weights[head, key] * tile[key][:value_dim].
template <int kHeads = 4>
void add_values(const float* weights, int heads, const float* tile, int width, int value_dim, float* sums) {
  constexpr int kCells = 2 * kHeads;
  for (; heads >= kHeads; heads -= kHeads, weights += kHeads * kTileKeys, sums += kHeads * value_dim) {
    for (int i = 0; i < value_dim; i += 2 * kLanes) {
      Floats block[kCells];
#pragma GCC unroll 8
      for (int cell = 0; cell < kCells; cell++) block[cell] = load(sums + cell / 2 * value_dim + i + cell % 2 * kLanes);
      for (int key = 0; key < kTileKeys; key++) {
#pragma GCC unroll 8
        for (int cell = 0; cell < kCells; cell++) {
          block[cell] += weights[cell / 2 * kTileKeys + key] * load(tile + key * width + i + cell % 2 * kLanes);
        }
      }
#pragma GCC unroll 8
      for (int cell = 0; cell < kCells; cell++) store(sums + cell / 2 * value_dim + i + cell % 2 * kLanes, block[cell]);
    }
  }
  if constexpr (kHeads > 1) add_values<kHeads / 2>(weights, heads, tile, width, value_dim, sums);
}

}  // namespace

void attend_keys(const float* queries, int heads, int value_dim, const KeyList& keys, int first, int end,
                 float* workspace, const PartialAttention& result) {
  float* tile = workspace;
  float* scores = tile + kTileKeys * keys.width;
  KeyList values = keys;
  values.cache += keys.values_at;
  __builtin_memset(result.sums, 0, sizeof(float) * heads * value_dim);
  for (int head = 0; head < heads; head++) {
    result.maxima[head] = kNoScore;
    result.totals[head] = 0;
  }
  for (; first < end; first += kTileKeys) {
    widen_tile(keys, first, end, tile);
    multiply_tile(queries, heads, tile, keys.width, scores);
    for (int head = 0; head < heads; head++) {
      float* its_scores = scores + head * kTileKeys;
      for (int key = end - first; key < kTileKeys; key++) its_scores[key] = kNoScore;
      update_softmax(its_scores, value_dim, result.sums + head * value_dim, result.maxima[head], result.totals[head]);
    }
    if (keys.values_at != 0) widen_tile(values, first, end, tile);
    add_values(scores, heads, tile, keys.width, value_dim, result.sums);
  }
}

void merge_attention(const PartialAttention& first, int count, size_t stride, int heads, int value_dim, float* output) {
  for (int head = 0; head < heads; head++, output += value_dim) {
    Floats maximum = splat(kNoScore), total{};
    for (int split = 0; split < count; split++) maximum = max(maximum, splat(first.maxima[split * stride + head]));
    const auto weight_of = [&](int split) { return exp(first.maxima[split * stride + head] - maximum); };
    for (int split = 0; split < count; split++) total += weight_of(split) * first.totals[split * stride + head];
    for (int split = 0; split < count; split++) {
      const Floats share = weight_of(split) / total;
      const float* sums = first.sums + split * stride + head * value_dim;
      for (int i = 0; i < value_dim; i += kLanes) {
        store(output + i, load(sums + i) * share + (split > 0 ? load(output + i) : Floats{}));
      }
    }
  }
}

}  // namespace octavo::cpu::OCTAVO_ISA
