// `sample` is the sampler of kernels/sampler on a GPU. `pick_outputs` gathers the rows that the LM head needs, a block
// for each, and takes their checksums.
//
// A block takes an output through all its rounds, and exchanges each round's message with the same block of the other
// ranks; then it takes its next output. Only integers are added atomically. A round costs a pass over the rank's
// logits, from L1 after the first, and one hop between the GPUs.
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/collectives/histograms.cuh"
#include "kernels/cuda/collectives/signal_buffers.cuh"
#include "kernels/sampler/sampler.h"

namespace octavo::cuda {
namespace {

using sampler::kMessageWords;

static_assert(kMessageWords * sizeof(uint64_t) <= message_bytes_for(kMaxRanks));
static_assert(kMaxRanks * sampler::kSummaryWords <= kMessageWords && sampler::kSummaryWords % 2 == 0);

// The sampler's Group.
struct Block : WholeBlock {
  template <typename T>
  OCTAVO_DEVICE T sum(T value) const {
    return fold(value, T{0}, [](T a, T b) { return a + b; });
  }

  OCTAVO_DEVICE uint64_t sum_before(uint64_t value) const {
    uint64_t through = value;
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const uint64_t lower = __shfl_up_sync(kAllLanes, through, distance);
      if (lane() >= distance) through += lower;
    }
    if (lane() == kWarpSize - 1) warp_results()[warp()] = through;
    sync();
    for (int earlier = 0; earlier < warp(); earlier++) through += warp_results()[earlier];
    sync();
    return through - value;
  }

  OCTAVO_DEVICE float highest(const float* values, int count) const {
    float best = -INFINITY;
#pragma unroll 8
    for (int i = thread(); i < count; i += size()) best = fmaxf(best, values[i]);
    return fold(best, -INFINITY, [](float a, float b) { return fmaxf(a, b); });
  }

  OCTAVO_DEVICE float exp_sum(const float* values, int count, float shift) const {
    float total = 0;
#pragma unroll 4
    for (int i = thread(); i < count; i += size()) total += fmaf(values[i], 0, expf(values[i] - shift));
    return sum(total);
  }

  OCTAVO_DEVICE void add(int32_t* to, int32_t amount) const { atomicAdd(to, amount); }
  OCTAVO_DEVICE void set_bits(int32_t* of, int32_t bits) const { atomicOr(of, bits); }

  OCTAVO_DEVICE CountHistogram counts(uint64_t* bins) const { return CountHistogram(bins); }
  OCTAVO_DEVICE MassHistogram masses(uint64_t* bins) const { return MassHistogram(bins); }
};

OCTAVO_DEVICE uint64_t joined(uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; }

OCTAVO_DEVICE void send(const SignalBuffers& signals, int ranks, const uint64_t* message, int words) {
  const int pairs = (words + 1) / 2;
  for (int i = threadIdx.x; i < pairs * ranks; i += blockDim.x) {
    const int pair = i % pairs;
    uint4 both = reinterpret_cast<const uint4*>(message)[pair];
    if (2 * pair + 1 == words) both.z = both.w = 0;
    store_relaxed(signals.to(i / pairs) + pair, both);
  }
  signals.post();
}

// An all-gather of the ranks' messages if `gathers`, and otherwise an all-reduce.
OCTAVO_DEVICE bool receive(SignalBuffers& signals, int ranks, uint64_t* combined, int words, bool gathers) {
  if (!signals.await()) return false;
  const int pairs = (words + 1) / 2;
  for (int i = threadIdx.x; i < (gathers ? pairs * ranks : pairs); i += blockDim.x) {
    uint64_t first = 0, second = 0;
    for (int rank = i / pairs; rank < (gathers ? i / pairs + 1 : ranks); rank++) {
      const uint4 loaded = load_relaxed(signals.from(rank) + i % pairs);
      first += joined(loaded.x, loaded.y);
      second += joined(loaded.z, loaded.w);
    }
    reinterpret_cast<ulonglong2*>(combined)[i] = {first, second};
  }
  signals.next();
  __syncthreads();
  return true;
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kSampleMaxThreads, 1) sample(const __grid_constant__ SampleParams p) {
  await_previous_launch();
  __shared__ sampler::Progress progress;
  __shared__ alignas(16) uint64_t message[kMessageWords];
  const Block block;
  const int ranks = p.links.ranks;
  const size_t workspace_at = size_t(blockIdx.x) * p.problem.tokens;
  const int end_output = min(p.end_output, sampler::Plan::header(p.problem).output_count);
  SignalBuffers signals(p.links, {0, ranks}, blockIdx.x);

  if (p.paused && !p.resumes && threadIdx.x == 0) p.paused[blockIdx.x].round = sampler::Round::kDone;
  for (int output = p.first_output + blockIdx.x; output < end_output && signals.alive(); output += gridDim.x) {
    __syncthreads();
    if (threadIdx.x == 0) progress = p.resumes ? p.paused[blockIdx.x] : sampler::Plan::start();
    __syncthreads();
    const sampler::Sampler sampler(block, p.problem, output, progress,
                                   {p.values + workspace_at, p.uses + workspace_at});
    for (bool sent = p.resumes; progress.round != sampler::Round::kDone; sent = false) {
      if (!sent) {
        sampler.contribute(message);
        if (ranks > 1) send(signals, ranks, message, sampler.message_words());
        if (p.paused) break;
      }
      if (ranks > 1 && !receive(signals, ranks, message, sampler.message_words(), progress.gathers())) break;
      sampler.absorb(message);
    }
    if (p.paused && threadIdx.x == 0) p.paused[blockIdx.x] = progress;
  }
}

extern "C" __global__ void __launch_bounds__(kPickThreads) pick_outputs(const __grid_constant__ PickOutputsParams p) {
  await_previous_launch();
  const StepHeader& header = *reinterpret_cast<const StepHeader*>(p.step);
  const int output = blockIdx.x;
  const bool padding = output >= header.output_count;
  const int row = padding ? 0 : reinterpret_cast<const StepOutput*>(p.step + header.outputs_at)[output].row;
  const uint4* from = reinterpret_cast<const uint4*>(p.input + size_t(row) * p.row_bytes);
  uint4* to = reinterpret_cast<uint4*>(p.output + size_t(output) * p.row_bytes);
  uint32_t sum = 0;
  for (int i = threadIdx.x; i * sizeof(uint4) < p.row_bytes; i += kPickThreads) {
    const uint4 words = padding ? uint4{} : from[i];
    to[i] = words;
    sum += checksum_term(words.x, 4 * i) + checksum_term(words.y, 4 * i + 1) + checksum_term(words.z, 4 * i + 2) +
           checksum_term(words.w, 4 * i + 3);
  }
  if (padding || !p.results) return;
  constexpr int kWarps = kPickThreads / 32;
  __shared__ uint32_t sums[kWarps];
  sum = __reduce_add_sync(~0u, sum);
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int warp = 1; warp < kWarps; warp++) sum += sums[warp];
  p.results[checksums_at(header) + output] = sum;
}

}  // namespace octavo::cuda
