// A block exchanges messages with the same block of some other ranks. The sender writes the data, passes a block
// barrier and releases a flag; the receiver acquires the flag, passes a block barrier and reads the data. Each pair of
// ranks counts its own messages, so one channel serves any sets of peers. A peer may be one message ahead, so the slots
// are double-buffered. Flags are written to the reader even under pull. The whole block makes every call.
#pragma once

#include "kernels/cuda/collectives/waiting.cuh"

namespace octavo::cuda {

class SignalBuffers {
 public:
  // This rank is among the peers. They are named below by their indices there.
  OCTAVO_DEVICE SignalBuffers(const Links& links, Peers peers, int channel)
      : links_(links), peers_(peers), channel_(channel) {
    if (links.ranks == 1) return;
    if (lane() < peers.count) message_ = counter() + 1;
    odd_ = __ballot_sync(kAllLanes, message_ % 2);
    alive_ = !__syncthreads_or(is_broken(links));
  }

  // False once a wait has failed. Nothing may be written to a peer then.
  OCTAVO_DEVICE bool alive() const { return alive_; }

  // Where this rank writes its message to a peer: links.message_bytes at most.
  OCTAVO_DEVICE uint4* to(int peer) const { return slot(peers_.rank(peer), links_.rank, peer); }
  OCTAVO_DEVICE const uint4* from(int peer) const { return slot(links_.rank, peers_.rank(peer), peer); }

  OCTAVO_DEVICE void post() const {
    __syncthreads();
    if (alive_ && threadIdx.x < peers_.count) store_release(flag(lane_peer(), links_.rank), message_);
  }

  OCTAVO_DEVICE bool await() {
    bool arrived = alive_;
    if (alive_ && threadIdx.x < kWarpSize) {
      arrived = wait_for_ranks(links_, links_.patience_ns, [&] {
        const bool late = lane() < peers_.count && int32_t(load_acquire(flag(links_.rank, lane_peer())) - message_) < 0;
        return late ? 1u << lane_peer() : 0;
      });
    }
    return alive_ = __syncthreads_and(arrived);
  }

  // Call this once the messages have been read.
  OCTAVO_DEVICE void next() {
    if (threadIdx.x < peers_.count) counter() = message_;
    message_++;
    odd_ = ~odd_;
  }

 private:
  // A lane keeps the count of one peer.
  static OCTAVO_DEVICE int lane() { return threadIdx.x % kWarpSize; }
  OCTAVO_DEVICE int lane_peer() const { return peers_.rank(lane()); }
  OCTAVO_DEVICE uint32_t& counter() const { return links_.counters->messages[channel_][lane_peer()]; }

  OCTAVO_DEVICE uint4* slot(int reader, int writer, int peer) const {
    uint8_t* slots =
        links_.buffer(writer, reader) + kMessageSlotsAt + (channel_ * 2 + (odd_ >> peer & 1)) * kMessageSlotsBytes;
    return reinterpret_cast<uint4*>(slots + links_.visitor(writer, reader) * links_.message_bytes);
  }

  OCTAVO_DEVICE uint32_t* flag(int reader, int writer) const {
    return reinterpret_cast<uint32_t*>(links_.recv_buffers[reader] + kFlagsAt +
                                       (channel_ * kMaxRanks + writer) * kFlagBytes);
  }

  const Links& links_;
  const Peers peers_;
  const int channel_;
  uint32_t message_ = 0, odd_ = 0;
  bool alive_ = true;
};

// Calls `send(signals, message)` and `receive(signals, message)` for each of the block's messages. After a failed wait,
// `send` is not called and `signals.alive()` is false.
template <typename Send, typename Receive>
OCTAVO_DEVICE void exchange_messages(const MessageParams& p, const Send& send, const Receive& receive) {
  SignalBuffers signals(p.links, p.peers, p.first_channel + blockIdx.x);
  for (int message = p.first_message + blockIdx.x; message < p.end_message; message += p.blocks) {
    if (p.stages & kSend) {
      if (signals.alive()) send(signals, message);
      signals.post();
    }
    if (p.stages & kReceive) {
      signals.await();
      receive(signals, message);
      signals.next();
    }
  }
}

}  // namespace octavo::cuda
