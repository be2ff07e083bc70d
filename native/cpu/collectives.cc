#include "native/cpu/collectives.h"

#include <cstring>

namespace octavo::cpu {

// A slow rank may still be reading the last message of an earlier device on this team.
Collectives::Collectives(Device& device) : tp_group_(device.tp_group()), pool_(device.pool()) { tp_group_.barrier(); }

void Collectives::publish() {
  tp_group_.barrier();
  published_++;
}

void Collectives::all_gather(void* data, size_t rank_bytes) {
  if (tp_group_.size() == 1) return;
  for (size_t done = 0; done < rank_bytes; done += kMessageBytes) {
    const size_t bytes = std::min(kMessageBytes, rank_bytes - done);
    const auto piece = [&](int rank) { return static_cast<uint8_t*>(data) + rank * rank_bytes + done; };
    std::memcpy(outbox<uint8_t>(), piece(tp_group_.rank()), bytes);
    publish();
    pool_.run(tp_group_.size(), [&](int rank, int) {
      if (rank != tp_group_.rank()) std::memcpy(piece(rank), message<uint8_t>(rank), bytes);
    });
  }
}

}  // namespace octavo::cpu
