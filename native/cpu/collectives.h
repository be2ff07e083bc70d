// Collectives between CPU ranks, through their mailboxes. Every rank makes the same calls in the same order.
#pragma once

#include "native/cpu/device.h"

namespace octavo::cpu {

class Collectives {
 public:
  // A mailbox holds two: a rank writes one while the others may still read the last.
  static constexpr size_t kMessageBytes = 4 << 20;
  static_assert(2 * kMessageBytes <= ProcessGroup::kMailboxBytes);

  // A slow rank may still be reading the last message of an earlier device in this process group.
  explicit Collectives(Device& device) : tp_group_(device.tp_group()) { tp_group_.barrier(); }

  // Where this rank writes its next message.
  template <typename T>
  T* outbox() const {
    return reinterpret_cast<T*>(tp_group_.mailbox(tp_group_.rank()) + published_ % 2 * kMessageBytes);
  }

  // Waits until every rank has written its message.
  void publish() {
    tp_group_.barrier();
    published_++;
  }

  // A rank's latest message, valid until the next publish.
  template <typename T>
  const T* message(int rank) const {
    return reinterpret_cast<const T*>(tp_group_.mailbox(rank) + (published_ + 1) % 2 * kMessageBytes);
  }

 private:
  ProcessGroup& tp_group_;
  size_t published_ = 0;
};

}  // namespace octavo::cpu
