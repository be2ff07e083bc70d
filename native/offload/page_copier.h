// A rank's thread that copies pages between its caches and the host tier, in the order of a queue that all ranks read.
// `CopierOptions` in src/addon/types.ts says what each option means.
#pragma once

#include <thread>

#include "native/distributed/futex.h"
#include "native/distributed/region.h"
#include "native/program/backend.h"

namespace octavo {

class PageCopier {
 public:
  struct Part {
    Buffer buffer;
    bool sharded;
    size_t offset, stride;
    int rows;
    std::optional<size_t> stored_from;

    size_t bytes() const { return rows * buffer.row_bytes; }
  };
  struct StatePart {
    Buffer buffer;
    size_t offset;
  };
  struct Options {
    int fd;
    size_t block_bytes;
    int shards, rank, ranks;
    std::vector<Part> parts;
    std::vector<StatePart> state_parts;
    const Word* published;
    Word* done;
    PageCopy* queue;
  };

  PageCopier(Backend& backend, Options options);
  ~PageCopier();

 private:
  void run(const Backend& backend);
  void load(int page, const uint8_t* block);
  void store(int page, uint8_t* block);
  // Null if the rank does not hold that page of it.
  uint8_t* page_of(const Part& part, int page) const;
  void copy_piece(const PageCopy& copy, uint8_t* block);

  Options options_;
  Mapping tier_;
  std::unique_ptr<CopyStream> stream_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace octavo
