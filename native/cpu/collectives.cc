#include "native/cpu/collectives.h"

#include <cstring>

namespace octavo::cpu {

// A slow rank may still be reading the last message of an earlier device on this team.
Collectives::Collectives(Device& device) : team_(device.team()), pool_(device.pool()) { team_.barrier(); }

void Collectives::publish() {
  team_.barrier();
  published_++;
}

void Collectives::all_gather(void* data, size_t run_bytes) {
  if (team_.size() == 1) return;
  for (size_t done = 0; done < run_bytes; done += kMessageBytes) {
    const size_t bytes = std::min(kMessageBytes, run_bytes - done);
    const auto piece = [&](int rank) { return static_cast<uint8_t*>(data) + rank * run_bytes + done; };
    std::memcpy(outbox<uint8_t>(), piece(team_.rank()), bytes);
    publish();
    pool_.run(team_.size(), [&](int rank, int) {
      if (rank != team_.rank()) std::memcpy(piece(rank), message<uint8_t>(rank), bytes);
    });
  }
}

}  // namespace octavo::cpu
