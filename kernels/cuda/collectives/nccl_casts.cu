// What lets NCCL sum in float16 without overflow. The ranks first agree on each span's greatest magnitude, by an
// all-reduce of 1/256 of the message, and scale the span by the same power of two.
//
// A block takes a row, and a warp a span. The L2 cache's bandwidth bounds all three.
#include "kernels/cuda/collectives/finish_row.cuh"

namespace octavo::cuda {
namespace {

// It brings the greatest magnitude under 2^11, so that the sum of 16 ranks fits. An infinite one leaves infinity.
OCTAVO_DEVICE uint32_t scale_bits(const NcclParams& p, size_t index) {
  return (max(__float_as_uint(p.largest[index]) >> 23, 11u) - 10) << 23;
}

OCTAVO_DEVICE size_t index_of(const NcclParams& p, int span) { return size_t{blockIdx.x} * spans_of(p.width) + span; }

OCTAVO_DEVICE uint2* halves_of(const NcclParams& p, int span, int quad) {
  return reinterpret_cast<uint2*>(p.halves + index_of(p, 0) * kSpanColumns + column_of(span, quad));
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kThreads) nccl_largest(const __grid_constant__ NcclParams p) {
  await_previous_launch();
  for (int span = warp_index(); span < spans_of(p.width); span += warp_count()) {
    LaneValues values;
    load_span(values, p.partial, blockIdx.x, p.width, span);
    float largest = 0;
#pragma unroll
    for (const float value : values) largest = fmaxf(largest, fabsf(value));
    largest = warp_max(largest);
    if (threadIdx.x % kWarpSize == 0) p.largest[index_of(p, span)] = largest;
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) nccl_narrow(const __grid_constant__ NcclParams p) {
  await_previous_launch();
  for (int span = warp_index(); span < spans_of(p.width); span += warp_count()) {
    LaneValues values;
    load_span(values, p.partial, blockIdx.x, p.width, span);
    const float inverse = __uint_as_float(inverse_power_bits(scale_bits(p, index_of(p, span))));
#pragma unroll
    for (int quad = 0; quad < kQuads; quad++) {
      const float* four = values + 4 * quad;
      *halves_of(p, span, quad) = {pack_halves(four[0] * inverse, four[1] * inverse),
                                   pack_halves(four[2] * inverse, four[3] * inverse)};
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) nccl_finish(const __grid_constant__ NcclParams p) {
  await_previous_launch();
  finish_row(p, blockIdx.x, [&](int span, LaneValues& sums) {
    const float scale = __uint_as_float(scale_bits(p, index_of(p, span)));
#pragma unroll
    for (int quad = 0; quad < kQuads; quad++) {
      const uint2 pairs = *halves_of(p, span, quad);
      float* four = sums + 4 * quad;
      four[0] = low_half(pairs.x) * scale, four[1] = high_half(pairs.x) * scale;
      four[2] = low_half(pairs.y) * scale, four[3] = high_half(pairs.y) * scale;
    }
  });
}

}  // namespace octavo::cuda
