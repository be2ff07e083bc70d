// The parameters of the KDA kernels. A head narrower than kKdaDim is padded with zeros.
#pragma once

#include "kernels/cuda/prefetch.h"
#include "kernels/kda.h"

namespace octavo::cuda {

constexpr int kKdaDim = 128, kKdaMaxTaps = 4, kKdaThreads = 256, kKdaScanThreads = 128;
constexpr int kMapRunsThreads = 128;

// Chunks start at multiples of this position, so a snapshot always lies between two.
constexpr int kKdaChunk = kSnapshotGrain;
// Fewer of a run's rows go through the recurrent kernel.
constexpr int kKdaMinChunkedRows = 32;

// What the scan needs of one chunk of one head.
struct KdaChunk {
  // A matrix of 16 x 8 as an mma's result lies in a warp.
  using Fragment = float[32][4];
  // One of 16 x 16 as an mma's first operand does, in bfloat16: rounded, and then what the rounding left.
  using Tile = uint32_t[2][32][4];

  Tile keys[kKdaDim / 16], queries[kKdaDim / 16];  // [position, key]: K exp G and Q exp G
  Tile final_keys[kKdaDim / 16];                   // [key, position]: K exp(G(n) - G)
  Fragment values[kKdaDim / 16][2];                // [value, position]: V, which the scan replaces by O
  Tile solved, scores;                             // [position, earlier position]: (I + A)^-1 diag(b), and B
  float decays[kKdaDim];                           // exp G(n)
};

struct KdaParams : KdaProblem {
  // Entries of `runs`.
  int run_count;
  // [chunk_places(), heads], or null where the recurrent kernel takes every row.
  KdaChunk* chunks;
  Prefetch prefetch;

  constexpr Run slice(int index) const { return slice_of(runs[index], first_row, end_row); }
  // Whether the rows that it commits go by chunks.
  constexpr bool is_chunked(const Run& run) const {
    return chunks && run.from == run.position && run.commit - run.position >= kKdaMinChunkedRows;
  }

  // A run's chunks take the places from its first row / 8 on. With 32 rows or more, they end before the next run's.
  static constexpr int kRowsPerPlace = 8;
  static constexpr int chunk_places(int rows) { return rows / kRowsPerPlace; }
  constexpr int first_place(const Run& run) const { return (run.first_row - first_row) / kRowsPerPlace; }
};

struct MapRunsParams {
  RunMap map;
  int count;
};

}  // namespace octavo::cuda
