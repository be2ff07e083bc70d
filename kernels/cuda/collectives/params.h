// What the collective kernels share with the host. Each rank has a receive buffer, in its GPU's memory or the host's. A
// rank writes to its peers' buffers and reads its own, so that nothing waits for a round trip over PCIe. Where stores
// to several peers are slow, ranks pull instead: each writes to its own buffer, and reads its peers'.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/prefetch.h"
#include "kernels/sampler/problem.h"

namespace octavo::cuda {

constexpr int kMaxRanks = 16;

// A warp reduces a span of a row, which is sent as one packet (packet.cuh). A channel is a set of slots in the receive
// buffers that only one warp or block of each rank uses.
constexpr int kSpanColumns = 512;
constexpr size_t kPacketBytes = 2 * kSpanColumns;
constexpr int kReduceMaxWarps = 16;
constexpr int kOneShotSlots = 1024;  // channels x ranks
constexpr int kTwoShotChannels = 1024;

// An even number of ranks from four up are two groups, as their GPUs usually are under two PCIe switches.
constexpr int group_size(int ranks) { return ranks >= 4 && ranks % 2 == 0 ? ranks / 2 : ranks; }

constexpr int spans_of(int width) { return (width + kSpanColumns - 1) / kSpanColumns; }

// Any other data is sent as messages (signal_buffers.cuh), on a channel for each block. A set of message slots holds
// one message from each rank. The side stream has channels of its own, after the main stream's.
constexpr int kMessageChannels = 48, kSideMessageChannels = 32;
constexpr int kAllMessageChannels = kMessageChannels + kSideMessageChannels;
constexpr size_t kMessageSlotsBytes = 32 << 10;
constexpr size_t kFlagBytes = 128;

constexpr int message_bytes_for(int ranks) { return static_cast<int>(kMessageSlotsBytes) / ranks / 512 * 512; }

// A receive buffer's layout. No two protocols share a byte, or one's stale data would read as new to the other.
// Two-shot's terms are its reduce-scatter, and its sums are its all-gather. Two-level has its own of both, after those.
constexpr size_t kTermsBytes = (kTwoShotChannels + kMaxRanks) * kPacketBytes;    // packet[channel / owners][source]
constexpr size_t kTwoShotBytes = kTermsBytes + kTwoShotChannels * kPacketBytes;  // and the sums: packet[channel]
constexpr size_t kOneShotAt = 0;                                                 // packet[2][channel][source]
constexpr size_t kTwoShotAt = kOneShotAt + 2 * kOneShotSlots * kPacketBytes;
constexpr size_t kGroupSumsAt = kTwoShotAt + 2 * kTwoShotBytes;                     // packet[channel / owners][2]
constexpr size_t kMessageSlotsAt = kGroupSumsAt + kTwoShotChannels * kPacketBytes;  // slots[channel][2]
constexpr size_t kFlagsAt = kMessageSlotsAt + kAllMessageChannels * 2 * kMessageSlotsBytes;  // flag[channel][source]
constexpr size_t kRecvBufferBytes = kFlagsAt + kAllMessageChannels * kMaxRanks * kFlagBytes;

// In a GPU's memory the ring's slots follow, one for each step of it that receives.
constexpr size_t kRingAt = kRecvBufferBytes, kRingBytes = 48 << 20, kPeerRecvBufferBytes = kRingAt + kRingBytes;
constexpr int ring_slot_packets(int ranks) { return kRingBytes / kPacketBytes / (2 * ranks - 2); }

// How often each channel has been used. It lies in device memory, since a CUDA graph freezes its kernels' arguments.
struct ChannelCounters {
  uint32_t one_shots[kOneShotSlots];                  // [channel][destination]
  uint32_t two_shots[2][kTwoShotChannels];            // the second are two-level's
  uint32_t messages[kAllMessageChannels][kMaxRanks];  // with each peer
  uint32_t ring[ring_slot_packets(2)];
  uint32_t broken;  // once a wait has failed, nothing more is sent or waited for
};

// What a failed wait tells the host: one of these, or 1 + the rank that sent nothing.
constexpr int32_t kNoFailure = 0;
constexpr int32_t kAborted = -1;

struct Links {
  uint8_t* recv_buffers[kMaxRanks];
  ChannelCounters* counters;
  const uint32_t* abort_word;  // in host memory, as is `failure`
  int32_t* failure;
  uint64_t patience_ns;
  int rank, ranks, message_bytes;
  bool pull;

  // Where data from one rank to another lies, and the rank after which its slot there is numbered.
  constexpr uint8_t* buffer(int from, int to) const { return recv_buffers[pull ? from : to]; }
  constexpr int visitor(int from, int to) const { return pull ? to : from; }
};

// A launch runs all of a collective's stages or, where the host synchronizes the ranks, one stage with no waiting.
enum Stage : int { kSend = 1, kSum = 2, kSumGroups = 4, kReceive = 8, kAllStages = 15 };

struct AllReduceParams {
  Links links;
  const float* partial;  // or null
  float* residual;
  const float* weight;  // or null, for no norm and no outputs
  uint8_t* output;
  float* exact_output;  // or null
  int width;
  float epsilon;
  bool accumulate;
  int first_row, end_row, stages;
  Prefetch prefetch;
};

// One step of the ring, over `part_rows` rows from `first_row` on. Those from `end_row` on are zeros.
struct RingStepParams : AllReduceParams {
  int part_rows;
  uint8_t* received;  // or null in the first step
  uint8_t* sums;      // or null once they are whole: this rank's partial sums are added on the way there
  bool finishes, is_last;
};

// Of the kernels around NCCL's sums.
struct NcclParams : AllReduceParams {
  float* largest;    // [rows, spans]: the greatest magnitude, on this rank and then on any
  uint16_t* halves;  // [rows, spans, kSpanColumns]
};

// Some of the ranks: `count` of them, `stride` apart.
struct Peers {
  int first, count, stride = 1;

  constexpr int rank(int index) const { return first + index * stride; }
  constexpr int index_of(int rank) const { return (rank - first) / stride; }
  // The `count` consecutive ranks that `rank` is among.
  static constexpr Peers group_of(int rank, int count) { return {rank / count * count, count}; }
};

// A kernel whose first `blocks` blocks take messages round-robin, and exchange each with the peers.
struct MessageParams {
  Links links;
  Peers peers;
  int first_channel, blocks;
  int first_message, end_message, stages;
  Prefetch prefetch;
};

constexpr int kGatherThreads = 256;

// Item k of `data` comes from the peer whose rank is k modulo `period`.
struct AllGatherParams : MessageParams {
  uint8_t* data;
  int item_vectors;  // of 16 bytes
  int items, period;
  // If not null, this rank's jth item is first fetched from item source_items[j] of `source`.
  const uint8_t* source;
  const int32_t* source_items;
};

constexpr int kSampleMaxThreads = 1024;
// The max tokens of a rank's vocabulary shard. Each of a warp's 32 lanes counts its share of them in 16 bits.
constexpr int kMaxSampledTokens = 32 * UINT16_MAX;

struct SampleParams {
  Links links;
  sampler::Problem problem;
  float* values;  // [blocks, tokens], as is `uses`
  int32_t* uses;
  // Null, or [blocks] where the host synchronizes the ranks. A launch then ends once it has sent its next message, and
  // another resumes.
  sampler::Progress* paused;
  bool resumes;
  int first_output, end_output;
};

constexpr int kPickThreads = 256;

struct PickOutputsParams {
  const int32_t* step;
  const uint8_t* input;
  uint8_t* output;
  uint32_t* results;  // may be null
  int row_bytes;
};

}  // namespace octavo::cuda
