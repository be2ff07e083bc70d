// The CPU's attention kernels. Widths are multiples of 32.
#pragma once

#include "kernels/cpu/isa.h"
#include "kernels/paging.h"

namespace octavo::cpu {

// Keys are widened to float32 this many at a time, so that a tile stays in the L1 cache for every head.
constexpr int kTileKeys = 16;

// The last two are laid out as kernels/fp8.h and kernels/int16_keys.h say.
enum class KeyFormat { kF16, kFp8, kI16 };

// One row's keys: the listed slots or, with no list, the sequence's positions in order.
struct KeyList {
  const uint16_t* cache;
  int width;
  PageTable table;
  int sequence;
  const int32_t* slots;
  KeyFormat format = KeyFormat::kF16;
  int stride = width;  // from one slot to the next
  int values_at = 0;   // from a key to its value; 0 where the key's first values are its value (MLA)
};

// A softmax over some of a row's keys, not yet divided by its total.
struct PartialAttention {
  float* sums;    // [heads, value_dim]: of exp(score - maximum) * value
  float* maxima;  // [heads]
  float* totals;  // [heads]: of exp(score - maximum)
};

// The floats of workspace that attend_keys and indexer_scores need.
constexpr size_t tile_workspace(int heads, int width) { return static_cast<size_t>(kTileKeys) * (width + heads); }

// Over keys `first` up to `end`, which may be none. `queries` is [heads, keys.width], with RoPE and the scale applied.
OCTAVO_PER_ISA(void attend_keys(const float* queries, int heads, int value_dim, const KeyList& keys, int first, int end,
                                float* workspace, const PartialAttention& result))

// output[heads, value_dim] = the merge of `count` KV splits, which lie `stride` floats apart.
OCTAVO_PER_ISA(void merge_attention(const PartialAttention& first, int count, size_t stride, int heads, int value_dim,
                                    float* output))

// scores[t] = sum over heads of weights[head] * relu(queries[head] . key t), in whole tiles from `first` to past `end`.
OCTAVO_PER_ISA(void indexer_scores(const float* queries, const float* weights, int heads, const KeyList& keys,
                                   int first, int end, float* workspace, float* scores))

// output = input / sqrt(mean(input^2) + epsilon) * weight.
OCTAVO_PER_ISA(void normalize_rms(const float* input, const float* weight, int width, float epsilon, float* output))

// output = (input - mean) / sqrt(variance + epsilon) * weight + bias.
OCTAVO_PER_ISA(void normalize_layer(const float* input, const float* weight, const float* bias, int width,
                                    float epsilon, float* output))

// Replaces the first of `count` keys by their mean, weighed in each channel by the softmax of `logits`.
OCTAVO_PER_ISA(void pool_keys(float* keys, const float* logits, int count, int width))

OCTAVO_PER_ISA(void narrow_key(const float* values, int width, uint16_t* key))

// RoPE, in place. `cos_sin` alternates cos and sin. Pairs are (2i, 2i + 1), or for NeoX (i, i + rope_dim / 2).
void apply_rope(float* values, const float* cos_sin, int rope_dim, bool is_neox);

// Lists the positions of the best `wanted` of `count` scores in rising order, ties to the lower position.
// `workspace` holds `count` words.
void top_k_positions(const float* scores, int count, int wanted, uint32_t* workspace, int32_t* positions);

}  // namespace octavo::cpu
