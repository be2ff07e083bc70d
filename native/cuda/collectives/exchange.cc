#include "native/cuda/collectives/exchange.h"

#include <algorithm>
#include <stdexcept>

#include "kernels/step.h"

namespace octavo::cuda {
namespace {

constexpr int kWarpThreads = 32;

int divide_up(size_t count, size_t by) { return static_cast<int>((count + by - 1) / by); }

int reducing_threads(int width) {
  const int spans = spans_of(width);
  return divide_up(spans, divide_up(spans, kReduceMaxWarps)) * kWarpThreads;
}

}  // namespace

// Looking a kernel up loads it, which must not happen while another rank's kernel waits for this one.
Exchange::Exchange(Device& device, const Topology& topology, std::unique_ptr<RecvBuffers> recv_buffers,
                   const uint8_t* abort_word, bool pull)
    : device_(device),
      context_(device.context()),
      recv_buffers_(std::move(recv_buffers)),
      one_rank_(context_.function("all_reduce_one_rank")),
      one_shot_(context_.function("all_reduce_one_shot")),
      two_shot_(context_.function("all_reduce_two_shot")),
      two_level_(context_.function("all_reduce_two_level")),
      all_gather_(context_.function("all_gather")),
      sample_(context_.function("sample")),
      resident_blocks_(topology.multiprocessors),
      host_ordered_(topology.shares_gpus) {
  links_.rank = device.tp_group().rank();
  links_.ranks = device.tp_group().size();
  links_.pull = pull;
  if (!recv_buffers_) return;
  for (int rank = 0; rank < links_.ranks; rank++) links_.recv_buffers[rank] = recv_buffers_->of(rank);
  links_.counters = static_cast<ChannelCounters*>(context_.allocate(sizeof(ChannelCounters)));
  links_.abort_word = reinterpret_cast<const uint32_t*>(abort_word);
  links_.failure = static_cast<int32_t*>(context_.allocate_pinned(sizeof(int32_t)));
  links_.message_bytes = message_bytes_for(links_.ranks);
  set_timeout(device.tp_group().timeout());
}

// The receive buffers are unmapped next, so no kernel may still be running.
Exchange::~Exchange() { context_.drain(); }

int Exchange::one_shot_capacity(int width) const {
  return std::min(kOneShotSlots / spans_of(width), reducing_blocks()) / links_.ranks;
}

int Exchange::message_blocks() const { return std::min(kMessageChannels, resident_blocks_); }

void Exchange::host_barrier() {
  context_.synchronize();
  device_.tp_group().barrier();
}

template <typename Params>
void Exchange::launch_stages(const Function& function, Grid grid, int threads, Params params,
                             std::initializer_list<int> stages) {
  params.links = links_;
  params.stages = kAllStages;
  if (!host_ordered_) return context_.launch(function, grid, threads, 0, params);
  for (int stage : stages) {
    if (stage != kSend) host_barrier();
    params.stages = stage;
    context_.launch(function, grid, threads, 0, params);
  }
}

void Exchange::finish_norm(const AllReduceParams& params, int rows) {
  context_.launch(one_rank_, rows, reducing_threads(params.width), 0, params);
}

void Exchange::all_reduce_rms_norm(AllReduceParams params, int rows) {
  if (links_.ranks == 1) return finish_norm(params, rows);

  const int spans = spans_of(params.width), threads = reducing_threads(params.width);
  const bool fits = rows * spans <= one_shot_spans_ && rows <= one_shot_capacity(params.width);
  const int one_shot_rows = fits || one_shot_spans_ == kAlways ? one_shot_capacity(params.width) : 0;
  const int blocks = one_shot_rows > 0 ? one_shot_rows : std::min(kTwoShotChannels / spans, reducing_blocks());
  // Only a two-shot or two-level that runs all its stages can take several rows through one channel.
  const int batch = one_shot_rows > 0 || host_ordered_ ? blocks : rows;
  for (params.first_row = 0; params.first_row < rows; params.first_row += batch) {
    params.end_row = std::min(params.first_row + batch, rows);
    const int count = std::min(blocks, params.end_row - params.first_row);
    // Each further row of GLM-5's takes the link for about an eighth of the first one's time.
    const double wait = Prefetcher::kAllReduceMicroseconds * (1 + (params.end_row - params.first_row - 1) / 8.0);
    const bool prefetches = !host_ordered_ && !context_.on_side_stream();
    const Grid grid = device_.prefetcher().widen(Grid(count, one_shot_rows > 0 ? links_.ranks : 1), 1,
                                                 prefetches ? wait : 0, params.prefetch);
    if (one_shot_rows > 0) {
      launch_stages(one_shot_, grid, threads, params, {kSend, kReceive});
    } else if (rows * spans >= two_level_spans_) {
      launch_stages(two_level_, grid, threads, params, {kSend, kSum, kSumGroups, kReceive});
    } else {
      launch_stages(two_shot_, grid, threads, params, {kSend, kSum, kReceive});
    }
  }
}

void Exchange::all_gather(void* data, size_t rank_bytes) {
  if (links_.ranks == 1) return;
  if (address(data) % 16 != 0 || rank_bytes % 16 != 0)
    throw std::runtime_error("gathered shards must align to 16 bytes");
  AllGatherParams params{};
  params.data = static_cast<uint8_t*>(data);
  params.rank_bytes = rank_bytes;
  const int messages = divide_up(rank_bytes, links_.message_bytes);
  const int batch = host_ordered_ ? message_blocks() : messages;
  for (; params.first_message < messages; params.first_message += batch) {
    params.end_message = std::min(params.first_message + batch, messages);
    const int blocks = std::min(message_blocks(), params.end_message - params.first_message);
    launch_stages(all_gather_, blocks, kGatherThreads, params, {kSend, kReceive});
  }
}

void Exchange::sample(SampleParams params, int outputs) {
  constexpr int kTokensPerThread = 16;
  const int warps = divide_up(params.problem.tokens, kTokensPerThread * kWarpThreads);
  const int threads = std::min(warps * kWarpThreads, kSampleMaxThreads);
  params.links = links_;
  if (!host_ordered_) params.paused = nullptr;
  const int batch = host_ordered_ ? message_blocks() : outputs;
  for (params.first_output = 0; params.first_output < outputs; params.first_output += batch) {
    params.end_output = std::min(params.first_output + batch, outputs);
    const int blocks = std::min(message_blocks(), params.end_output - params.first_output);
    params.resumes = false;
    context_.launch(sample_, blocks, threads, 0, params);
    for (params.resumes = true; host_ordered_ && any_paused(params.paused, blocks);) {
      host_barrier();
      context_.launch(sample_, blocks, threads, 0, params);
    }
  }
}

bool Exchange::any_paused(const sampler::Progress* paused, int blocks) {
  sampler::Progress progress[kMessageChannels];
  device_.download(progress, paused, blocks * sizeof *progress);
  const auto unfinished = [](const sampler::Progress& its) { return its.round != sampler::Round::kDone; };
  return !timed_out_peer() && std::any_of(progress, progress + blocks, unfinished);
}

std::optional<int> Exchange::timed_out_peer() const {
  const int32_t failure = links_.failure ? *static_cast<volatile int32_t*>(links_.failure) : kNoFailure;
  if (failure == kAborted) throw std::runtime_error("the ranks were told to stop");
  return failure == kNoFailure ? std::nullopt : std::optional(failure - 1);
}

}  // namespace octavo::cuda
