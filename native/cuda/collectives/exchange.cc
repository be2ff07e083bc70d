#include "native/cuda/collectives/exchange.h"

#include <algorithm>
#include <stdexcept>

#include "kernels/step.h"

namespace octavo::cuda {
namespace {

constexpr int kWarpThreads = 32;
// Below this, a second launch costs more than the link between two switches.
constexpr int kMinTwoLevelGatherSpans = 192;

int divide_up(size_t count, size_t by) { return static_cast<int>((count + by - 1) / by); }

}  // namespace

int reducing_threads(int width) {
  const int spans = spans_of(width);
  return divide_up(spans, divide_up(spans, kReduceMaxWarps)) * kWarpThreads;
}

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
      ring_step_(context_.function("all_reduce_ring_step")),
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
  if (recv_buffers_->has_ring())
    ring_sums_ = static_cast<uint8_t*>(context_.allocate(ring_slot_packets(links_.ranks) * kPacketBytes));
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

Grid Exchange::with_spare_blocks(Grid grid, double microseconds, Prefetch& prefetch) {
  const bool prefetches = !host_ordered_ && !context_.on_side_stream();
  return device_.prefetcher().with_spare_blocks(grid, 1, prefetches ? microseconds : 0, prefetch);
}

void Exchange::all_reduce_rms_norm(AllReduceParams params, int rows, std::optional<AllReduce> algorithm) {
  const int spans = spans_of(params.width), threads = reducing_threads(params.width);
  if (links_.ranks == 1) return context_.launch(one_rank_, rows, threads, 0, params);
  if (algorithm == AllReduce::kRing) return all_reduce_by_ring(params, rows);
  const int capacity = one_shot_capacity(params.width);
  const bool one_shot = algorithm ? algorithm == AllReduce::kOneShot
                                  : one_shot_spans_ == kAlways || (rows * spans <= one_shot_spans_ && rows <= capacity);
  const bool two_level =
      algorithm ? algorithm == AllReduce::kTwoLevel && has_two_groups() : rows * spans >= two_level_spans_;
  const int one_shot_rows = one_shot ? capacity : 0;
  const int blocks = one_shot_rows > 0 ? one_shot_rows : std::min(kTwoShotChannels / spans, reducing_blocks());
  // Only a two-shot or two-level that runs all its stages can take several rows through one channel.
  const int batch = one_shot_rows > 0 || host_ordered_ ? blocks : rows;
  for (params.first_row = 0; params.first_row < rows; params.first_row += batch) {
    params.end_row = std::min(params.first_row + batch, rows);
    const int count = params.end_row - params.first_row;
    const Grid grid = with_spare_blocks(Grid(std::min(blocks, count), one_shot_rows > 0 ? links_.ranks : 1),
                                        Prefetcher::all_reduce(count), params.prefetch);
    if (one_shot_rows > 0) {
      launch_stages(one_shot_, grid, threads, params, {kSend, kReceive});
    } else if (two_level) {
      launch_stages(two_level_, grid, threads, params, {kSend, kSum, kSumGroups, kReceive});
    } else {
      launch_stages(two_shot_, grid, threads, params, {kSend, kSum, kReceive});
    }
  }
}

// A rank is never more than a lap ahead of the next, so a slot has been read before it is written again.
void Exchange::all_reduce_by_ring(const AllReduceParams& params, int rows) {
  const int ranks = links_.ranks, spans = spans_of(params.width), last = 2 * ranks - 2;
  const size_t slot_packets = ring_slot_packets(ranks);
  const auto slot = [&](int rank, int step) {
    return links_.recv_buffers[rank % ranks] + kRingAt + step * slot_packets * kPacketBytes;
  };
  RingStepParams p{params, divide_up(rows, ranks * divide_up(rows, ranks * (slot_packets / spans))), {}, {}, {}, {}};
  p.links = links_;
  p.end_row = rows;
  for (int first = 0; first < rows; first += ranks * p.part_rows) {
    for (int step = 0; step <= last; step++) {
      p.first_row = first + (links_.rank + 2 * ranks - step) % ranks * p.part_rows;
      p.received = step > 0 ? slot(links_.rank, step - 1) : nullptr;
      p.sums = step < ranks ? ring_sums_ : nullptr;
      p.finishes = step >= ranks - 1;
      p.is_last = step == last;
      context_.launch(ring_step_, std::min(p.part_rows, reducing_blocks()), reducing_threads(p.width), 0, p);
      if (!p.is_last)
        device_.copy(slot(links_.rank + 1, step), p.sums ? p.sums : p.received, p.part_rows * spans * kPacketBytes);
    }
  }
}

void Exchange::all_gather(void* data, size_t item_bytes, int items, int group) {
  all_gather(data, item_bytes, items, group, nullptr, nullptr);
}

void Exchange::all_gather(void* data, size_t item_bytes, int items, int group, const void* source,
                          const int32_t* source_items) {
  if (address(data) % 16 != 0 || item_bytes % 16 != 0)
    throw std::runtime_error("gathered items must align to 16 bytes");
  AllGatherParams params{{},
                         static_cast<uint8_t*>(data),
                         static_cast<int>(item_bytes / 16),
                         items,
                         0,
                         static_cast<const uint8_t*>(source),
                         source_items};
  // Where two-level pays for an all-reduce of this size, each item crosses between the halves once.
  const int half = group_size(links_.ranks);
  if (group > half &&
      divide_up(items * item_bytes, kPacketBytes) >= std::max(two_level_spans_, kMinTwoLevelGatherSpans)) {
    gather_among({links_.rank % half, 2, half}, group, params);
    params.source = nullptr;
    group = half;
  }
  gather_among(Peers::group_of(links_.rank, group), group, params);
}

void Exchange::gather_among(Peers peers, int period, AllGatherParams params) {
  params.peers = peers;
  params.period = period;
  const size_t bytes = size_t{16} * params.item_vectors * divide_up(params.items, period);
  exchange_messages(all_gather_, kGatherThreads, params, divide_up(bytes, links_.message_bytes));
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
