#include "native/distributed/region.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

namespace octavo {

int create_region(size_t bytes) {
  const int fd = memfd_create("octavo", MFD_CLOEXEC);
  if (fd < 0) throw std::system_error(errno, std::generic_category(), "cannot create shared memory");
  if (ftruncate(fd, bytes) != 0) {
    const int cause = errno;
    close(fd);
    throw std::system_error(cause, std::generic_category(), "cannot size shared memory");
  }
  return fd;
}

Mapping::Mapping(int fd) {
  struct stat status;
  if (fstat(fd, &status) != 0) throw std::system_error(errno, std::generic_category(), "cannot find shared memory");
  size_ = status.st_size;
  void* data = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (data == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "cannot map shared memory");
  data_ = static_cast<uint8_t*>(data);
}

Mapping::~Mapping() { munmap(data_, size_); }

}  // namespace octavo
