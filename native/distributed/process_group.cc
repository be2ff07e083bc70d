#include "native/distributed/process_group.h"

#include <unistd.h>

#include <stdexcept>
#include <string>

namespace octavo {

struct ProcessGroup::Header {
  alignas(128) Word aborted;
  alignas(128) Word arrived;
  alignas(128) Word generation;
  alignas(128) Word sleepers;
  // Double-buffered, since a rank may enter the next exchange while another still reads this one.
  alignas(128) double values[2][kMaxSize];
};

void ProcessGroup::abort(int fd) {
  const Mapping mapping(fd);
  Header& header = *reinterpret_cast<Header*>(mapping.data());
  header.aborted = 1;
  header.generation++;
  wake_all(header.generation);
}

std::shared_ptr<ProcessGroup> ProcessGroup::alone() {
  const int fd = create_region(region_bytes(1));
  auto tp_group = std::make_shared<ProcessGroup>(fd, 0, 1, std::chrono::minutes(1));
  close(fd);
  return tp_group;
}

ProcessGroup::ProcessGroup(int fd, int rank, int size, std::chrono::milliseconds timeout)
    : mapping_(fd), rank_(rank), size_(size), timeout_(timeout) {
  if (size < 1 || size > kMaxSize || rank < 0 || rank >= size) {
    throw std::runtime_error("there is no rank " + std::to_string(rank) + " in a process group of " +
                             std::to_string(size));
  }
  if (mapping_.size() != region_bytes(size))
    throw std::runtime_error("the region was made for another process group size");
}

ProcessGroup::Header& ProcessGroup::header() const { return *reinterpret_cast<Header*>(mapping_.data()); }

Word& ProcessGroup::abort_word() const { return header().aborted; }

void ProcessGroup::barrier() {
  Header& shared = header();
  const auto require_alive = [&] {
    if (shared.aborted) throw std::runtime_error("the ranks were told to stop");
  };
  const int32_t generation = shared.generation;
  require_alive();
  if (++shared.arrived == size_) {
    shared.arrived = 0;
    shared.generation++;
    if (shared.sleepers > 0) wake_all(shared.generation);
  } else if (!spin_while(shared.generation, generation)) {
    shared.sleepers++;
    const bool released = sleep_while(shared.generation, generation, timeout_);
    shared.sleepers--;
    if (!released) {
      throw std::runtime_error("rank " + std::to_string(rank_) + " waited " + std::to_string(timeout_.count()) +
                               " ms for the other ranks");
    }
  }
  require_alive();
}

std::vector<double> ProcessGroup::exchange(double value) {
  double* values = header().values[exchanges_++ % 2];
  values[rank_] = value;
  barrier();
  return {values, values + size_};
}

}  // namespace octavo
