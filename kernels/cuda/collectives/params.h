// What the collective kernels share with the host. Each rank has an inbox, in its GPU's memory or in the host's. Ranks
// only write to others' inboxes and only read their own, so nothing waits for a round trip over PCIe.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/sampler/problem.h"

namespace octavo::cuda {

constexpr int kMaxRanks = 16;

// A warp reduces a span of a row, which travels as one packet (packet.cuh) on a channel that is the warp's alone.
constexpr int kSpanColumns = 512;
constexpr size_t kPacketBytes = 2 * kSpanColumns;
constexpr int kReduceMaxWarps = 16;
constexpr int kOneShotSlots = 1024;  // channels x ranks
constexpr int kTwoShotChannels = 1024;

constexpr int spans_of(int width) { return (width + kSpanColumns - 1) / kSpanColumns; }

// Any other data travels as letters (signal_buffers.cuh), on a channel for each block. A tray holds a letter from each
// rank.
constexpr int kMessageChannels = 48;
constexpr size_t kMessageSlotsBytes = 32 << 10;
constexpr size_t kFlagBytes = 128;

constexpr int message_bytes_for(int ranks) { return static_cast<int>(kMessageSlotsBytes) / ranks / 512 * 512; }

// An inbox. No two protocols share a byte, or one's leftovers would read as the other's fresh data.
constexpr size_t kOneShotAt = 0;                                                      // packet[2][channel][source]
constexpr size_t kTermsAt = kOneShotAt + 2 * kOneShotSlots * kPacketBytes;            // packet[channel / ranks][source]
constexpr size_t kSumsAt = kTermsAt + (kTwoShotChannels + kMaxRanks) * kPacketBytes;  // packet[channel]
constexpr size_t kMessageSlotsAt = kSumsAt + kTwoShotChannels * kPacketBytes;         // tray[channel][2]
constexpr size_t kFlagsAt = kMessageSlotsAt + kMessageChannels * 2 * kMessageSlotsBytes;  // flag[channel][source]
constexpr size_t kRecvBufferBytes = kFlagsAt + kMessageChannels * kMaxRanks * kFlagBytes;

// How often each channel has been used. It lies in device memory, since a graph freezes its kernels' arguments.
struct ChannelCounters {
  uint32_t one_shots[kOneShotSlots];  // [channel][destination]
  uint32_t two_shots[kTwoShotChannels];
  uint32_t messages[kMessageChannels];
  uint32_t broken;  // once a wait has failed, nothing more is sent or waited for
};

// What a failed wait tells the host: one of these, or 1 + the rank that was silent.
constexpr int32_t kNoFailure = 0;
constexpr int32_t kAborted = -1;

struct Links {
  uint8_t* recv_buffers[kMaxRanks];
  ChannelCounters* counters;
  const uint32_t* abort_word;  // in host memory, as is `failure`
  int32_t* failure;
  uint64_t patience_ns;
  int rank, ranks, message_bytes;
};

// A launch runs all of a collective's stages, unless the host orders the ranks: then it runs one, and never waits.
enum Stage : int { kSend = 1, kSum = 2, kReceive = 4, kAllStages = 7 };

// What an all-reduce prefetches while it waits (prefetch.cuh).
struct NextWeights {
  static constexpr int kMaxRanges = 8;

  struct {
    const uint8_t* data;
    uint32_t bytes;
  } ranges[kMaxRanges];
  int count;
};

struct AllReduceParams {
  Links links;
  const float* partial;  // or null
  float* residual;
  const float* weight;
  uint8_t* output;
  float* exact_output;  // or null
  int width;
  float epsilon;
  bool accumulate;
  int first_row, end_row, stages;
  NextWeights next;
};

constexpr int kGatherThreads = 256;

struct AllGatherParams {
  Links links;
  uint8_t* data;
  size_t rank_bytes;
  int first_message, end_message, stages;
};

constexpr int kSampleMaxThreads = 1024;
// Each of a warp's 32 lanes counts its share of them in 16 bits.
constexpr int kMaxSampledTokens = 32 * UINT16_MAX;

struct SampleParams {
  Links links;
  sampler::Problem problem;
  float* values;  // [blocks, tokens], as is `uses`
  int32_t* uses;
  // Null, or [blocks] where the host orders the ranks. A launch then ends with its next letter, and another resumes.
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
