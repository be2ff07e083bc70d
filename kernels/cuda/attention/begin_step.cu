// Block 0 applies the step's page-table changes and then lays out its rows. The other blocks need neither: a thread
// each, they fill cos_sin[row, pair] = cos and sin of position x frequency. Latency bounds it.
// map_gathered follows it in a step that gathers pages, with a block for each row.
#include "kernels/cuda/attention/params.h"
#include "kernels/cuda/ptx.cuh"
#include "kernels/gather_map.h"

namespace octavo::cuda {
namespace {

constexpr int kThreads = BeginStepParams::kThreads;

OCTAVO_DEVICE StepRow row_of(const BeginStepParams& p, int index) {
  return p.earlier.resolve(step_part<StepRow>(p.step, p.step->rows_at)[index]);
}

OCTAVO_DEVICE void lay_out_rows(const BeginStepParams& p) {
  const StepHeader header = *p.step;
  for (int i = threadIdx.x; i < header.page_count; i += kThreads) {
    const auto [sequence, index, page] = step_part<StepPage>(p.step, header.pages_at)[i];
    p.own_table.of(sequence)[index] = page;
    for (int shard = 0; shard < p.shards; shard++)
      p.table.of(sequence)[index * p.shards + shard] = page * p.shards + shard;
  }
  __syncthreads();
  for (int i = threadIdx.x; i < p.launched_rows; i += kThreads) {
    Row row = padding_row();
    if (i < header.row_count) {
      const auto [token, position, sequence, next] = row_of(p, i);
      row = position < 0 ? padding_row(sequence) : Row{token, position, sequence, p.table.slot(sequence, position)};
      if (position >= 0) p.token_cache[row.slot] = row.token;
    }
    p.rows[i] = row;
  }
}

// An angle reaches a million radians, so range reduction divides it by 2 pi in twice float32's precision.
OCTAVO_DEVICE float2 cos_and_sin(float angle) {
  constexpr double kInverseTwoPi = 0.15915494309189533577;
  constexpr float kHigh = static_cast<float>(kInverseTwoPi), kLow = static_cast<float>(kInverseTwoPi - kHigh);
  const float periods = __fmul_rn(angle, kHigh);
  const float lost = fmaf(angle, kLow, fmaf(angle, kHigh, -periods));
  float2 result;
  sincospif(2 * (__fsub_rn(periods, rintf(periods)) + lost), &result.y, &result.x);
  return result;
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kThreads) begin_step(const BeginStepParams p) {
  await_previous_launch();
  if (blockIdx.x == 0) return lay_out_rows(p);
  const int index = (blockIdx.x - 1) * kThreads + threadIdx.x, row = index / p.pairs;
  if (row >= p.launched_rows) return;
  const int position = row < p.step->row_count ? max(row_of(p, row).position, 0) : 0;
  reinterpret_cast<float2*>(p.cos_sin)[index] = cos_and_sin(__fmul_rn(position, p.frequencies[index % p.pairs]));
}

extern "C" __global__ void __launch_bounds__(kMapGatheredThreads) map_gathered(const GatherMap map) {
  await_previous_launch();
  map.map_row(blockIdx.x, threadIdx.x, kMapGatheredThreads);
}

}  // namespace octavo::cuda
