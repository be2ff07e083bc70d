// output[row] = table[token], in float32 and unrounded. A block takes a row and each thread a run. Latency bounds it.
#include "kernels/cuda/matmul/decode.cuh"
#include "kernels/cuda/matmul/params.h"

namespace octavo::cuda {

extern "C" __global__ void embed(const EmbedParams params) {
  await_previous_launch();
  const PackedMatrix& table = params.table;
  const Row token = params.rows[blockIdx.x];
  const unsigned index = token.token - params.first_token, strip = index / kStripRows, row = index % kStripRows;
  const bool held = token.position >= 0 && index < unsigned(table.rows);

  for (unsigned run = threadIdx.x; run < unsigned(table.runs); run += blockDim.x) {
    FloatPair pairs[kRunPairs] = {};
    float scale = 0;
    if (held) {
      const uint8_t* tile = table.strip_tiles(strip) + run / kTileRuns * table.tile_bytes();
      const uint8_t* headers = tile + table.slab_bytes();
      const uint8_t* slab = run % kTileRuns < kSlabRuns ? tile : headers + table.header_bytes;
      const unsigned runs = min(table.runs - run / kSlabRuns * kSlabRuns, kSlabRuns);
      with_type(table.type, [&](auto tag) {
        constexpr TensorType kType = decltype(tag)::value;
        const unsigned lane = row % 8 * 4 + run % kSlabRuns;
        decode(Run<kType>(slab, read_headers<kType>(headers, lane), runs, lane, row / 8), pairs);
      });
      scale = row_scale(table.strip_exponents(strip), paired_row(row)) * table.strip_mantissa(strip);
    }
    float4* output = reinterpret_cast<float4*>(params.output.row(blockIdx.x)) + run * (kRunWeights / 4);
#pragma unroll
    for (int i = 0; i < kRunPairs; i += 2) {
      output[i / 2] = {pairs[i].low * scale, pairs[i].high * scale, pairs[i + 1].low * scale,
                       pairs[i + 1].high * scale};
    }
  }
}

}  // namespace octavo::cuda
