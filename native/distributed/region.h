// Shared memory with no name: it takes no room in /dev/shm, and goes when its last user does.
#pragma once

#include <cstddef>
#include <cstdint>

namespace octavo {

// A descriptor for `bytes` of zeros. It is closed on exec unless it is handed to the child.
int create_region(size_t bytes);

// A whole region, mapped. It outlives the descriptor.
class Mapping {
 public:
  explicit Mapping(int fd);
  ~Mapping();
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  uint8_t* data_;
  size_t size_;
};

}  // namespace octavo
