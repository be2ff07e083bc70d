// What every all-reduce ends with: the residual and its norm. A block takes a row, and a warp spans of 512 columns:
// each lane holds four float4s, 128 columns apart.
#pragma once

#include "kernels/cuda/collectives/packet.cuh"
#include "kernels/cuda/operand.cuh"

namespace octavo::cuda {

constexpr int kQuads = kLaneValues / 4;
constexpr int kThreads = kReduceMaxWarps * kWarpSize;

OCTAVO_DEVICE int warp_index() { return threadIdx.x / kWarpSize; }
OCTAVO_DEVICE int warp_count() { return blockDim.x / kWarpSize; }

OCTAVO_DEVICE int column_of(int span, int quad) {
  return span * kSpanColumns + (quad * kWarpSize + threadIdx.x % kWarpSize) * 4;
}

// Zeros past the row's end, or for no rows at all.
OCTAVO_DEVICE void load_span(LaneValues& values, const float* rows, int row, int width, int span) {
#pragma unroll
  for (int quad = 0; quad < kQuads; quad++) {
    const int column = column_of(span, quad);
    float4 loaded{};
    if (rows && column < width) loaded = *reinterpret_cast<const float4*>(rows + size_t(row) * width + column);
    float* to = values + 4 * quad;
    to[0] = loaded.x, to[1] = loaded.y, to[2] = loaded.z, to[3] = loaded.w;
  }
}

OCTAVO_DEVICE void store_span(const LaneValues& values, float* rows, int row, int width, int span) {
#pragma unroll
  for (int quad = 0; quad < kQuads; quad++) {
    const int column = column_of(span, quad);
    const float* from = values + 4 * quad;
    if (column < width) {
      *reinterpret_cast<float4*>(rows + size_t(row) * width + column) = {from[0], from[1], from[2], from[3]};
    }
  }
}

OCTAVO_DEVICE Packet partial_packet(const AllReduceParams& p, int row, int span) {
  LaneValues values;
  load_span(values, p.partial, row, p.width, span);
  return Packet::of(values);
}

OCTAVO_DEVICE float block_sum(float value) {
  __shared__ float warp_sums[kReduceMaxWarps];
  const int lane = threadIdx.x % kWarpSize;
  value = warp_sum(value);
  if (lane == 0) warp_sums[warp_index()] = value;
  __syncthreads();
  value = lane < warp_count() ? warp_sums[lane] : 0;
  __syncthreads();
  return warp_sum(value);
}

// `fetch(span, sums)` adds the span's sum over ranks to zeroed `sums`. Its wait hides the loads that come before it.
template <typename Fetch>
OCTAVO_DEVICE void finish_row(const AllReduceParams& p, int row, const Fetch& fetch) {
  LaneValues values, weights;
  float squares = 0;
  int span = warp_index();
  for (;; span += warp_count()) {
    load_span(values, p.accumulate ? p.residual : nullptr, row, p.width, span);
    load_span(weights, p.weight, 0, p.width, span);
    LaneValues sums = {};
    fetch(span, sums);
#pragma unroll
    for (int i = 0; i < kLaneValues; i++) {
      values[i] += sums[i];
      squares = fmaf(values[i], values[i], squares);
    }
    store_span(values, p.residual, row, p.width, span);
    if (span + warp_count() >= spans_of(p.width)) break;
  }
  if (!p.weight) return;
  const float scale = 1 / sqrtf(block_sum(squares) / p.width + p.epsilon);

  // The last span is still in registers, and up to 8,192 columns it is the only one.
  uint8_t* output = p.output + size_t(row) * operand_row_size(p.width);
  for (;;) {
#pragma unroll
    for (int i = 0; i < kLaneValues; i++) values[i] = values[i] * scale * weights[i];
    if (p.exact_output) store_span(values, p.exact_output, row, p.width, span);
#pragma unroll
    for (int quad = 0; quad < kQuads; quad++) {
      const float four[4] = {values[4 * quad], values[4 * quad + 1], values[4 * quad + 2], values[4 * quad + 3]};
      if (column_of(span, quad) < p.width) store_operand(output, p.width, column_of(span, quad), four);
    }
    span -= warp_count();
    if (span < 0) return;
    load_span(values, p.residual, row, p.width, span);
    load_span(weights, p.weight, 0, p.width, span);
  }
}

OCTAVO_DEVICE void count_use(uint32_t& counter, uint32_t uses) {
  __syncwarp();
  if (threadIdx.x % kWarpSize == 0) counter = uses + 1;
  __syncwarp();
}

}  // namespace octavo::cuda
