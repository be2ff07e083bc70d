// The ranks that run one model, as the host sees them: a barrier and a mailbox each, in one shared region.
#pragma once

#include <memory>
#include <vector>

#include "native/distributed/futex.h"
#include "native/distributed/region.h"

namespace octavo {

class ProcessGroup {
 public:
  static constexpr int kMaxSize = 16;
  static constexpr size_t kMailboxBytes = 13 << 20;
  static constexpr size_t kHeaderBytes = 64 << 10;

  static size_t region_bytes(int size) { return kHeaderBytes + size * kMailboxBytes; }
  // Makes every wait of the process group in this region throw, now and later.
  static void abort(int fd);
  static std::shared_ptr<ProcessGroup> alone();

  ProcessGroup(int fd, int rank, int size, std::chrono::milliseconds timeout);

  int rank() const { return rank_; }
  int size() const { return size_; }
  std::chrono::milliseconds timeout() const { return timeout_; }

  // Returns once every rank has called it; their earlier writes are then visible. Throws on abort or timeout.
  void barrier();
  // A barrier that gives every rank's value, in rank order. It does not use the mailboxes.
  std::vector<double> exchange(double value);

  // kMailboxBytes that belong to the back end's collectives, zero at first and aligned to a page.
  uint8_t* mailbox(int rank) const { return mapping_.data() + kHeaderBytes + rank * kMailboxBytes; }

  // Not zero after an abort. It is the first word of kHeaderBytes that start on a page, which a GPU may map.
  Word& abort_word() const;

 private:
  struct Header;
  Header& header() const;

  Mapping mapping_;
  int rank_, size_;
  std::chrono::milliseconds timeout_;
  unsigned exchanges_ = 0;
};

}  // namespace octavo
