// accept_drafts and next_draft run kernels/drafts.h in one block, with a thread for each row or draft.
//
// mtp_concat: output[row] = this rank's columns of [rms(embedding[row]) * weight | rms(hidden[source]) * weight].
// A block takes a row: it sums both halves' squares, and then writes its columns. Latency bounds all three in decode.
#include "kernels/cuda/drafts/params.h"
#include "kernels/cuda/operand.cuh"

namespace octavo::cuda {
namespace {

constexpr int kWarps = kDraftThreads / kWarpSize;
constexpr int kStride = 4 * kDraftThreads;

struct WholeBlock {
  OCTAVO_DEVICE int thread() const { return threadIdx.x; }
  OCTAVO_DEVICE int size() const { return kDraftThreads; }
  OCTAVO_DEVICE void sync() const { __syncthreads(); }
};

OCTAVO_DEVICE float4 four_at(const float* values) { return *reinterpret_cast<const float4*>(values); }

OCTAVO_DEVICE float squares_of(float4 x) { return x.x * x.x + x.y * x.y + x.z * x.z + x.w * x.w; }

}  // namespace

extern "C" __global__ void __launch_bounds__(kDraftThreads) accept_drafts(const Drafter drafter) {
  await_previous_launch();
  drafter.accept(WholeBlock{});
}

extern "C" __global__ void __launch_bounds__(kDraftThreads) next_draft(const NextDraftParams p) {
  await_previous_launch();
  p.drafter.advance(WholeBlock{}, p.sampled);
}

extern "C" __global__ void __launch_bounds__(kDraftThreads) mtp_concat(const MtpConcatProblem p) {
  await_previous_launch();
  __shared__ float2 warp_squares[kWarps];
  const int row = blockIdx.x, first = 4 * threadIdx.x;
  uint8_t* output = p.output + size_t(row) * operand_row_size(p.width);
  if (p.rows[row].position < 0) {
    for (int column = first; column < p.width; column += kStride) store_operand<4>(output, p.width, column, {});
    return;
  }

  const float *embedding = p.embedding_of(row), *hidden = p.hidden_of(row);
  float2 squares{};
  for (int column = first; column < p.hidden_width; column += kStride) {
    squares.x += squares_of(four_at(embedding + column));
    squares.y += squares_of(four_at(hidden + column));
  }
  squares = {warp_sum(squares.x), warp_sum(squares.y)};
  if (threadIdx.x % kWarpSize == 0) warp_squares[threadIdx.x / kWarpSize] = squares;
  __syncthreads();
  squares = {};
  for (const float2 its : warp_squares) squares = {squares.x + its.x, squares.y + its.y};

  for (int column = first; column < p.width; column += kStride) {
    const bool second = p.first_column + column >= p.hidden_width;
    const int at = p.first_column + column - (second ? p.hidden_width : 0);
    const float gain = rsqrtf((second ? squares.y : squares.x) / p.hidden_width + p.epsilon);
    const float4 x = four_at((second ? hidden : embedding) + at);
    const float4 w = four_at((second ? p.hidden.weight : p.embedding.weight) + at);
    store_operand<4>(output, p.width, column, {x.x * gain * w.x, x.y * gain * w.y, x.z * gain * w.z, x.w * gain * w.w});
  }
}

}  // namespace octavo::cuda
