// mHC between two sublayers, with the norm that follows. kernels/hyper_gates.h has the gates' formulas.
//
//   X'[j] = post[j] input + sum over i of C[i, j] X[i]      output = rms(sum over i of pre[i] X'[i]) * weight
//
// `fn` is 24 times as large as a row's streams, which is too much for one multiprocessor. So block (slice, tile) takes
// 128 columns of a few rows: a warp updates a row, and then multiplies all of them by three rows of `fn`, which it has
// held since before the last launch ended. A tile's last block adds the slices up in order and makes the outputs, while
// its last warp runs Sinkhorn's iterations, a row to a lane.
//
// In decode four trips to the L2 cache bound it, and in prefill the streams' way through DRAM.
#include "kernels/cuda/attention/rope.cuh"
#include "kernels/cuda/hyper/params.h"
#include "kernels/cuda/matmul/last_block.cuh"
#include "kernels/cuda/operand.cuh"
#include "kernels/cuda/prefetch.cuh"

namespace octavo::cuda {
namespace {

using Params = HyperNormParams;
constexpr int kWarps = Params::kWarps, kSums = Params::kSums, kWarpGates = kMaxHyperGates / kWarps;
// Those that make the outputs.
constexpr int kRowWarps = kWarps - 1, kRowThreads = kRowWarps * kWarpSize;

extern __shared__ float4 quads[];

OCTAVO_DEVICE int lane() { return threadIdx.x % kWarpSize; }
OCTAVO_DEVICE int warp() { return threadIdx.x / kWarpSize; }
OCTAVO_DEVICE int own_column() { return blockIdx.x * Params::kSliceColumns + 4 * lane(); }

OCTAVO_DEVICE float dot(float4 a, float4 b, float sum) {
  return fmaf(a.x, b.x, fmaf(a.y, b.y, fmaf(a.z, b.z, fmaf(a.w, b.w, sum))));
}
OCTAVO_DEVICE float4 add_scaled(float4 sum, float4 a, float b) {
  return {fmaf(a.x, b, sum.x), fmaf(a.y, b, sum.y), fmaf(a.z, b, sum.z), fmaf(a.w, b, sum.w)};
}

OCTAVO_DEVICE float* partials_of(const Params& p, size_t row, int slice) {
  return p.partials + (row * p.slices() + slice) * kSums;
}
OCTAVO_DEVICE float4* stream_at(const Params& p, size_t row, int stream, int column) {
  return reinterpret_cast<float4*>(p.streams + (row * p.gates.streams + stream) * p.width + column);
}

OCTAVO_DEVICE void update_row(const Params& p, size_t row) {
  const int count = p.gates.streams, column = own_column();
  const bool is_inside = column < p.width;
  const float own_mix = p.accumulate && lane() < count * (count + 1) ? p.mix[row * count * (count + 1) + lane()] : 0;
  const float4 input = is_inside ? load_quad(p.input + row * p.width + column) : float4{};
  float4 old[kMaxStreams];
#pragma unroll
  for (int i = 0; i < kMaxStreams; i++)
    old[i] = p.accumulate && is_inside && i < count ? *stream_at(p, row, i, column) : float4{};
  float squares = 0;
#pragma unroll
  for (int j = 0; j < kMaxStreams; j++) {
    float4 sum = {};
    if (j < count) {
      sum = add_scaled(sum, input, p.accumulate ? __shfl_sync(kAllLanes, own_mix, j) : 1);
#pragma unroll
      for (int i = 0; i < kMaxStreams; i++)
        sum = add_scaled(sum, old[i], __shfl_sync(kAllLanes, own_mix, (1 + i) * count + j));
      if (is_inside) *stream_at(p, row, j, column) = sum;
    }
    quads[(warp() * kMaxStreams + j) * kWarpSize + lane()] = sum;
    squares = dot(sum, sum, squares);
  }
  squares = warp_sum(squares);
  if (lane() == 0) partials_of(p, row, blockIdx.x)[kMaxHyperGates] = squares;
}

// A warp's rows of `fn`, in the block's columns.
struct GateWeights {
  float4 of[kWarpGates][kMaxStreams];

  OCTAVO_DEVICE explicit GateWeights(const Params& p) {
#pragma unroll
    for (int i = 0; i < kWarpGates * kMaxStreams; i++) {
      const int gate = warp() * kWarpGates + i / kMaxStreams, stream = i % kMaxStreams;
      const bool exists = gate < p.gates.count() && stream < p.gates.streams && own_column() < p.width;
      const float* from = p.fn + (gate * p.gates.streams + stream) * p.width + own_column();
      of[i / kMaxStreams][stream] = exists ? __ldg(reinterpret_cast<const float4*>(from)) : float4{};
    }
  }

  OCTAVO_DEVICE void multiply(int place, float* partials) const {
    float sums[kWarpGates] = {};
#pragma unroll
    for (int stream = 0; stream < kMaxStreams; stream++) {
      const float4 values = quads[(place * kMaxStreams + stream) * kWarpSize + lane()];
#pragma unroll
      for (int i = 0; i < kWarpGates; i++) sums[i] = dot(of[i][stream], values, sums[i]);
    }
#pragma unroll
    for (float& sum : sums) sum = warp_sum(sum);
    static_assert(kWarpGates == 3);
    if (lane() < kWarpGates)
      partials[warp() * kWarpGates + lane()] = lane() == 0 ? sums[0] : lane() == 1 ? sums[1] : sums[2];
  }
};

OCTAVO_DEVICE float inverse_rms(const Params& p, const float* sums) {
  return rsqrtf(sums[kMaxHyperGates] / (p.gates.streams * p.width) + p.epsilon);
}

// A thread keeps its own columns in shared memory between the two passes.
OCTAVO_DEVICE void finish_row(const Params& p, size_t row, const float* sums, float (&warp_squares)[kWarps]) {
  constexpr int kAtOnce = 5;
  const float own_pre = lane() < p.gates.streams ? p.gates.pre(sums, inverse_rms(p, sums), lane()) : 0;
  float squares = 0;
#pragma unroll 1
  for (int first = 0; 4 * first < p.width; first += kAtOnce * kRowThreads) {
    float4 streams[kAtOnce][kMaxStreams];
#pragma unroll
    for (int i = 0; i < kAtOnce * kMaxStreams; i++) {
      const int column = 4 * (first + i / kMaxStreams * kRowThreads + threadIdx.x), stream = i % kMaxStreams;
      streams[i / kMaxStreams][stream] =
          column < p.width && stream < p.gates.streams ? __ldcg(stream_at(p, row, stream, column)) : float4{};
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; i++) {
      float4 sum = {};
#pragma unroll
      for (int stream = 0; stream < kMaxStreams; stream++)
        sum = add_scaled(sum, streams[i][stream], __shfl_sync(kAllLanes, own_pre, stream));
      squares = dot(sum, sum, squares);
      if (const int quad = first + i * kRowThreads + threadIdx.x; 4 * quad < p.width) quads[quad] = sum;
    }
  }
  squares = warp_sum(squares);
  if (lane() == 0) warp_squares[warp()] = squares;
  sync_first_threads<kRowThreads>();
  const float scale =
      rsqrtf(warp_sum<kWarps>(lane() % kWarps < kRowWarps ? warp_squares[lane() % kWarps] : 0) / p.width + p.epsilon);
#pragma unroll 1
  for (int first = threadIdx.x; 4 * first < p.width; first += kAtOnce * kRowThreads) {
    float4 weights[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; i++)
      weights[i] = __ldg(reinterpret_cast<const float4*>(p.weight) + min(first + i * kRowThreads, p.width / 4 - 1));
#pragma unroll
    for (int i = 0; i < kAtOnce; i++) {
      const int quad = first + i * kRowThreads;
      if (4 * quad >= p.width) break;
      const float4 v = quads[quad], w = weights[i];
      const float values[] = {v.x * scale * w.x, v.y * scale * w.y, v.z * scale * w.z, v.w * scale * w.w};
      if (p.exact_output)
        reinterpret_cast<float4*>(p.exact_output + row * p.width)[quad] = {values[0], values[1], values[2], values[3]};
      store_operand(p.output + row * operand_row_size(p.width), p.width, 4 * quad, values);
    }
  }
}

}  // namespace

extern "C" __global__ void __launch_bounds__(Params::kThreads, 2) hyper_norm(const __grid_constant__ Params p) {
  __shared__ float sums[kWarps][kSums], warp_squares[kWarps][kWarps];
  if (prefetched_instead(p.prefetch)) return;
  const GateWeights weights(p);
  await_previous_launch();
  const int first_row = blockIdx.y * p.tile_rows;
  const int rows = min(p.tile_rows, p.rows - first_row);
  if (warp() < rows) update_row(p, first_row + warp());
  __syncthreads();
#pragma unroll 2
  for (int place = 0; place < rows; place++) weights.multiply(place, partials_of(p, first_row + place, blockIdx.x));
  if (!is_last_block(p.arrivals + blockIdx.y, p.slices())) return;

  if (const int place = threadIdx.x / kSums, index = threadIdx.x % kSums; place < rows) {
    constexpr int kAtOnce = 32;
    float sum = 0;
#pragma unroll 1
    for (int first = 0; first < p.slices(); first += kAtOnce) {
      float parts[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; i++)
        parts[i] = first + i < p.slices() ? __ldcg(partials_of(p, first_row + place, first + i) + index) : 0;
#pragma unroll
      for (const float part : parts) sum += part;
    }
    sums[place][index] = sum;
  }
  __syncthreads();
  if (warp() < kRowWarps) {
#pragma unroll 1
    for (int place = 0; place < rows; place++) finish_row(p, first_row + place, sums[place], warp_squares[place]);
  } else if (p.gates.base && lane() < rows) {
    const int count = p.gates.streams;
    p.gates.mix(sums[lane()], inverse_rms(p, sums[lane()]), p.mix + (first_row + lane()) * count * (count + 1));
  }
}

}  // namespace octavo::cuda
