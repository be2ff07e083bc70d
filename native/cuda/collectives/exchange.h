// Launches the collective kernels over one set of receive buffers.
#pragma once

#include "native/cuda/collectives/recv_buffers.h"

namespace octavo::cuda {

// What every rank knows of all of them, so that all launch alike.
struct Topology {
  std::vector<int> ordinals;
  // The fewest that any rank has to itself. A launch of no more blocks than this is resident all at once.
  int multiprocessors;
  // Processes are time-sliced on a GPU, so a kernel that waited for another rank's would waste its whole slice.
  bool shares_gpus;
  // The ranks are threads of one process on one GPU, where their streams do run side by side.
  bool one_context;
};

// Of a block that finishes rows of that width.
int reducing_threads(int width);

class Exchange {
 public:
  // A process group of one has no receive buffers and no abort word.
  Exchange(Device& device, const Topology& topology, std::unique_ptr<RecvBuffers> recv_buffers,
           const uint8_t* abort_word, bool pull = false);
  ~Exchange();

  // Whether the host waits for all ranks between a collective's stages, so that no kernel has to.
  void order_on_host(bool ordered) { host_ordered_ = ordered; }
  void set_timeout(std::chrono::nanoseconds timeout) { links_.patience_ns = timeout.count(); }
  // Messages of up to this many spans go one-shot if one launch can take them. kAlways allows several launches.
  static constexpr int kAlways = INT_MAX;
  void one_shot_up_to(int spans) { one_shot_spans_ = spans; }
  int one_shot_spans() const { return one_shot_spans_; }
  // Other messages go two-level from this many spans on, and two-shot below. It takes two groups of ranks.
  static constexpr int kNever = INT_MAX;
  bool has_two_groups() const { return group_size(links_.ranks) < links_.ranks; }
  void two_level_from(int spans) { two_level_spans_ = spans; }
  int two_level_spans() const { return two_level_spans_; }
  // The ring needs peer memory, and kernels that may wait for each other.
  bool has(AllReduce algorithm) const {
    return algorithm == AllReduce::kRing ? ring_sums_ && !host_ordered_
                                         : algorithm != AllReduce::kTwoLevel || has_two_groups();
  }
  bool pulls() const { return links_.pull; }

  // An all-reduce in the side stream leaves the other multiprocessors to the main one. At GLM-5's width, these blocks
  // keep 384 KiB in flight.
  static constexpr int kSideStreamBlocks = 32;
  // Whether an all-reduce in the side stream and a gather in the main one can both be resident, as they must.
  bool has_room_for_overlap() const { return resident_blocks_ >= kSideStreamBlocks + kMessageChannels; }
  // The most rows of that width that one one-shot launch can take; perhaps none.
  int one_shot_capacity(int width) const;
  // The most blocks that exchange messages at a time, and so the most outputs that are sampled at a time.
  int message_blocks() const;

  // These fill in the links and each launch's part of the work.
  // Without an algorithm, it takes the one that the limits above give.
  void all_reduce_rms_norm(AllReduceParams params, int rows, std::optional<AllReduce> algorithm = {});
  // Item k of `data` is this rank's if k is its place among `group` consecutive ranks, modulo their number. It receives
  // the others. Both the address and an item's size are multiples of 16.
  void all_gather(void* data, size_t item_bytes, int items, int group);
  // The same, where its own jth item is item `source_items[j]` of `source`.
  void all_gather(void* data, size_t item_bytes, int items, int group, const void* source, const int32_t* source_items);
  // Launches a kernel that calls `exchange_messages`. Its first launch has `more_blocks` after those that do.
  template <typename Params>
  void exchange_messages(const Function& function, int threads, Params params, int messages, int more_blocks = 0) {
    params.first_channel = context_.on_side_stream() ? kMessageChannels : 0;
    const int most = context_.on_side_stream() ? kSideMessageChannels : message_blocks();
    const int batch = host_ordered_ ? most : messages;
    for (params.first_message = 0; params.first_message < messages; params.first_message += batch) {
      params.end_message = std::min(params.first_message + batch, messages);
      params.blocks = std::min(most, params.end_message - params.first_message);
      const Grid grid =
          with_spare_blocks(params.blocks + std::exchange(more_blocks, 0), Prefetcher::kMessages, params.prefetch);
      launch_stages(function, grid, threads, params, {kSend, kReceive});
    }
  }
  int message_bytes() const { return links_.message_bytes; }
  // `params.paused` must have room, and is used only if the host orders the ranks.
  void sample(SampleParams params, int outputs);

  // After a wait for the GPU: the rank that a kernel gave up on, if any. Throws if the process group was aborted.
  std::optional<int> timed_out_peer() const;

 private:
  int reducing_blocks() const { return context_.on_side_stream() ? kSideStreamBlocks : resident_blocks_; }
  template <typename Params>
  void launch_stages(const Function& function, Grid grid, int threads, Params params,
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
  Grid with_spare_blocks(Grid grid, double microseconds, Prefetch& prefetch);
  void all_reduce_by_ring(const AllReduceParams& params, int rows);
  void gather_among(Peers peers, int period, AllGatherParams params);
  void host_barrier();
  bool any_paused(const sampler::Progress* paused, int blocks);

  Device& device_;
  Context& context_;
  std::unique_ptr<RecvBuffers> recv_buffers_;
  Function one_rank_, one_shot_, two_shot_, two_level_, ring_step_, all_gather_, sample_;
  uint8_t* ring_sums_ = nullptr;
  Links links_{};
  int resident_blocks_;
  bool host_ordered_;
  int one_shot_spans_ = 0, two_level_spans_ = kNever;
};

}  // namespace octavo::cuda
