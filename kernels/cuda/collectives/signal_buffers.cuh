// A block exchanges messages with the same block of every other rank. The sender writes the data, passes a block
// barrier and releases a flag; the receiver acquires the flag, passes a block barrier and reads the data. A peer may be
// one message ahead, so the slots are double-buffered. Flags are written to the reader even under pull. The whole block
// makes every call.
#pragma once

#include "kernels/cuda/collectives/waiting.cuh"

namespace octavo::cuda {

class SignalBuffers {
 public:
  OCTAVO_DEVICE explicit SignalBuffers(const Links& links) : links_(links) {
    if (links.ranks == 1) return;
    message_ = links.counters->messages[blockIdx.x] + 1;
    alive_ = !__syncthreads_or(is_broken(links));
  }

  // False once a wait has failed. Nothing may be written to a peer then.
  OCTAVO_DEVICE bool alive() const { return alive_; }

  // Where this rank writes its message to `destination`: links.message_bytes at most.
  OCTAVO_DEVICE uint4* to(int destination) const { return slot(destination, links_.rank); }
  OCTAVO_DEVICE const uint4* from(int source) const { return slot(links_.rank, source); }

  OCTAVO_DEVICE void post() const {
    __syncthreads();
    if (alive_ && threadIdx.x < links_.ranks) store_release(flag(threadIdx.x, links_.rank), message_);
  }

  OCTAVO_DEVICE bool await() {
    bool arrived = alive_;
    if (alive_ && threadIdx.x < kWarpSize) {
      arrived = wait_for_ranks(links_, links_.patience_ns, [&] {
        const int source = threadIdx.x;
        const bool late = source < links_.ranks && int32_t(load_acquire(flag(links_.rank, source)) - message_) < 0;
        return unsigned{late} << source;
      });
    }
    return alive_ = __syncthreads_and(arrived);
  }

  // Call this once the messages have been read.
  OCTAVO_DEVICE void next() {
    if (threadIdx.x == 0) links_.counters->messages[blockIdx.x] = message_;
    message_++;
  }

 private:
  OCTAVO_DEVICE uint4* slot(int reader, int writer) const {
    uint8_t* slots =
        links_.buffer(writer, reader) + kMessageSlotsAt + (blockIdx.x * 2 + message_ % 2) * kMessageSlotsBytes;
    return reinterpret_cast<uint4*>(slots + links_.visitor(writer, reader) * links_.message_bytes);
  }

  OCTAVO_DEVICE uint32_t* flag(int reader, int writer) const {
    return reinterpret_cast<uint32_t*>(links_.recv_buffers[reader] + kFlagsAt +
                                       (blockIdx.x * kMaxRanks + writer) * kFlagBytes);
  }

  const Links& links_;
  uint32_t message_ = 0;
  bool alive_ = true;
};

}  // namespace octavo::cuda
