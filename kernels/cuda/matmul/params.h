// What the host passes to the matmul kernels, and the sizes that both sides must agree on.
#pragma once

#include "kernels/cuda/matmul/packed.h"
#include "kernels/cuda/operand.h"
#include "kernels/cuda/prefetch.h"
#include "kernels/step.h"

namespace octavo::cuda {

// The columns of one mma's B: the max rows of a GEMV.
constexpr int kMaxGemvRows = 8;
constexpr int kMaxMatmulWarps = 8;

// The GEMV's shared memory, for each warp: two stages, each a tile and its strip's exponents. Tiles of float weights
// would leave room for few warps, so they go straight to registers.
constexpr bool is_staged(int tile_bytes) { return tile_bytes < kStripRows * kTileRuns * kRunWeights * 2; }
constexpr int gemv_stage_bytes(const PackedMatrix& matrix) {
  return is_staged(matrix.tile_bytes()) ? matrix.tile_bytes() + kStripRows : 0;
}
constexpr int kWarpSumsBytes = 32 * 4 * 4;
constexpr int gemv_warp_bytes(int stage_bytes) { return 2 * stage_bytes + kWarpSumsBytes; }

// The GEMM's: the rows' addresses, two stages of a slab's inputs, and a slab of two strips for each warp.
constexpr int kGemmTokens = 64;
constexpr int kTokenGroups = kGemmTokens / kMaxGemvRows;
constexpr int kGroupValueBytes = kMaxGemvRows * kSlabRuns * kRunWeights * 2;
constexpr int kGroupBytes = kGroupValueBytes + 32 * 8;
constexpr int kTokenAddressBytes = kGemmTokens * 8;
constexpr int gemm_input_bytes(int rows) {
  return kTokenAddressBytes + 2 * kGroupBytes * (rows < kGemmTokens ? divide_up(rows, kMaxGemvRows) : kTokenGroups);
}
constexpr int gemm_stage_bytes(const PackedMatrix& matrix) {
  return matrix.slab_bytes() + matrix.header_bytes + kStripRows;
}

// A buffer of operands or of float32.
struct Rows {
  uint8_t* data;
  uint32_t row_bytes;
  int32_t width;
  bool operand;

  constexpr uint8_t* row(unsigned index) const { return data + size_t{index} * row_bytes; }
};

struct EmbedParams {
  const Row* rows;
  PackedMatrix table;
  int32_t first_token;
  Rows output;
};

constexpr int kMaxMatmulParts = 6;

// With several heads, there is one part, with a group for each.
struct MatmulParams {
  struct Part {
    PackedMatrix weight;
    Rows output;
    // The GEMV's: from `input` to the part's own, in bytes.
    int64_t input_offset = 0;
  };

  Rows input;
  Part parts[kMaxMatmulParts];
  // Where each part's work starts, in strips or in pairs of them. Parts that are absent start at the end.
  int32_t first_work[kMaxMatmulParts + 1];
  int32_t rows;
  Prefetch prefetch;  // the GEMV's
  int32_t stage_bytes;
  // The GEMM's split-K. The last warp to finish a pair of strips then adds up the splits.
  int32_t splits;
  float* split_k_partials;  // [heads, row tiles, pairs, splits, kSplitKPartialFloats]
  uint32_t* arrivals;       // [heads, row tiles, pairs], zero between launches
};

constexpr int kSplitKPartialFloats = kGemmTokens * 2 * kStripRows;

struct CastToOperandParams {
  Rows floats, operands;
};

// The logits that a block of the router makes, and a thread's share of them.
struct RouteTile {
  static constexpr int kColumns = 32;

  int rows, experts, own_rows, own_experts;

  constexpr int threads() const { return rows / own_rows * (experts / own_experts); }
  // Of both stages. The padding spreads rows over the banks.
  constexpr int shared_bytes() const { return 2 * (rows + experts) * (kColumns + 4) * 4; }
};

// A batch's tile has a warp for each row, to choose with.
constexpr RouteTile kBatchRouteTile = {16, 256, 4, 2}, kPromptRouteTile = {64, 64, 8, 4};
// Of route_gemv: a block's experts and its most warps, and the float4 of each expert that a thread loads at once.
constexpr int kRouteExperts = 4, kMaxRouteWarps = 16, kRouteLoads = 3;

struct RouteParams {
  const Row* tokens;
  const float* input;
  const float* weight;
  const float* bias;   // or null
  float* logits;       // [splits, rows, experts]
  uint32_t* arrivals;  // for each tile of rows, zero between launches
  int32_t* chosen;
  float* weights;
  int32_t rows, hidden, experts, used, groups, groups_used, splits;
  int32_t top_k_warps;  // of route_batch: the warps that have shared memory to choose with
  float scale;
  bool softmax, normalize;
  Prefetch prefetch;  // route_gemv's

  // The shared memory of a warp that chooses.
  constexpr int choice_words() const { return 2 * experts + groups + used; }
};

// A unit is what a rank holds of an MLP, or one of its equal slices of an expert: a group of gate, up and down.
// This is one tile of some unit's down matrix, and its runs of the input.
struct alignas(16) DownTile {
  // From the first unit's strip to this one's tile, and to its exponents.
  int64_t tile_offset, exponents_offset;
  uint32_t first_run, runs;
};

// Where an expert's tiles lie, in a layer that has some in host memory. Its exponents are always on the GPU.
struct alignas(16) ExpertPlace {
  // By role: `PackedMatrix::tiles` of a whole matrix that had the expert's units where they now are.
  const uint8_t* tiles[3];
  // Of the choices that name it: twice its number, plus one if it is in host memory.
  uint32_t counter;

  constexpr bool is_in_host() const { return counter & 1; }
};

struct SwapExpertsParams {
  static constexpr int kMaxSwaps = 16, kBlocks = 32, kThreads = 256;

  struct Swap {
    uint8_t *on_gpu, *in_host;
    uint64_t bytes;
    ExpertPlace* entries[2];
    ExpertPlace places[2];
  } swaps[kMaxSwaps];
};

// Up to kGemmTokens of the rows that chose one expert. Each has a slot: a row of the routed buffers.
struct alignas(16) ExpertBatch {
  int32_t first_unit, units, first_slot, slots;
};

// In a block's shared memory while it looks for its batch. A count for each expert follows.
struct BatchSearch {
  int32_t expert, first_slot, skipped;
  int32_t rows[kGemmTokens];
  int32_t row_choices[kMaxDecodingRows];
};

struct MoeParams {
  enum Kind { kDense, kRouted };
  enum Role { kGate, kUp, kDown };

  Rows input, output;
  PackedMatrix matrices[2][3];  // [Kind][Role]; all zeros for a kind that is absent
  float limits[2];              // SwiGLU's, by Kind
  const int32_t* first_unit;
  const int32_t* chosen;
  const float* weights;
  int32_t rows, experts, used;
  int32_t max_units;  // of one expert
  int32_t stage_bytes;

  // Null where all experts are resident. `places` goes by an expert's first unit.
  const ExpertPlace* places;
  uint32_t* counts;
  // From the layer's host memory to a copy of it on the GPU, if there is one. Such a launch has no `counts`.
  int64_t host_shift;

  // silu(gate) * up. The GEMV keeps everything in the first: the dense unit, then each choice's units.
  // Each starts an operand's span.
  Rows hidden[2];
  int32_t* work_count;

  // The GEMV's work: the dense unit's tiles, which a block's first warps take, then the routed ones.
  DownTile* down_tiles;
  int32_t dense_warps;

  // The grouped GEMM's. It makes `expert_outputs.width` output columns at a time, and `expert_outputs` holds them for
  // each slot.
  ExpertBatch* batches;
  int32_t* slot_rows;
  int32_t* choice_slots;  // -1 where this rank has no part of the expert
  Rows expert_outputs;
  int32_t first_column;
  int32_t dense_batches;
  int32_t counter_shift;  // moe_sort keeps this power of two of counters for an expert: 32, if they fit
  // Where the GEMMs sort the choices and add the experts up themselves: a count for each of the down grid's columns.
  uint32_t* arrivals;

  constexpr int grouping_bytes() const { return (experts + (experts << counter_shift)) * sizeof(int32_t); }

  // That matrix, as it holds the units from `first_unit` on that make one expert or the dense unit.
  constexpr PackedMatrix matrix_of(Kind kind, int role, int first_unit) const {
    PackedMatrix matrix = matrices[kind][role];
    if (kind == kRouted && places) {
      const ExpertPlace& place = places[first_unit];
      matrix.tiles = place.tiles[role] + (place.is_in_host() ? host_shift : 0);
    }
    return matrix;
  }

  // What is left of `down`'s tensor scale, for a strip of gate and up. It multiplies `up`, since one sum of the down
  // matmul may run over several experts.
  constexpr float down_mantissa(Kind kind, unsigned strip) const {
    const float* mantissas = matrices[kind][kDown].mantissas;
    return mantissas ? mantissas[strip / unsigned(matrices[kind][kGate].strips)] : 1;
  }

  // Of the GEMV's `hidden`.
  constexpr unsigned hidden_column(int choice, int unit) const {
    const int dense = operand_spans(matrices[kDense][kGate].rows),
              routed = operand_spans(matrices[kRouted][kGate].rows);
    return (dense + (choice * max_units + unit) * routed) * kOperandSpan;
  }
};

}  // namespace octavo::cuda
