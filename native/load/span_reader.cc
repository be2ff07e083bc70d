#include "native/load/span_reader.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace octavo {
namespace {

// Sharding a matrix along its input leaves ranges as short as one block, far too many for a system call each.
constexpr size_t kShortRangeBytes = 16 << 10;
constexpr size_t kWindowBytes = 32 << 20;
constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, which older headers lack

}  // namespace

SpanReader::SpanReader(std::string path, std::vector<FileSpan> spans)
    : path_(std::move(path)), spans_(std::move(spans)), fd_(open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (fd_ < 0) fail(errno);
  for (FileSpan& span : spans_) {
    if (span.count == 1 || span.run == span.stride)
      span = {span.offset, span.run * span.count, span.run * span.count, 1};
  }
  std::erase_if(spans_, [](const FileSpan& span) { return span.run == 0 || span.count == 0; });
}

SpanReader::~SpanReader() { close(fd_); }

size_t SpanReader::total_bytes() const {
  size_t bytes = 0;
  for (const FileSpan& span : spans_) bytes += span.run * span.count;
  return bytes;
}

void SpanReader::read(uint8_t* to, size_t bytes) {
  while (bytes > 0) {
    const FileSpan& span = spans_.at(span_);
    const size_t index = done_in_span_ / span.run, within = done_in_span_ % span.run;
    const size_t offset = span.offset + index * span.stride + within;
    const size_t ranges =
        std::min({bytes / span.run, span.count - index, kWindowBytes / std::max<size_t>(span.stride, 1)});
    size_t taken;
    if (within == 0 && ranges > 1 && span.run < kShortRangeBytes) {
      taken = ranges * span.run;
      gather(to, {offset, span.run, span.stride, ranges});
    } else {
      taken = std::min(bytes, span.run - within);
      read_range(to, offset, taken);
    }
    to += taken;
    bytes -= taken;
    done_in_span_ += taken;
    if (done_in_span_ == span.run * span.count) span_++, done_in_span_ = 0;
  }
}

void SpanReader::read_range(uint8_t* to, size_t offset, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = pread(fd_, to + done, bytes - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail(count < 0 ? errno : EFAULT);
    done += count;
  }
}

void SpanReader::gather(uint8_t* to, const FileSpan& ranges) const {
  const size_t lead = ranges.offset % sysconf(_SC_PAGESIZE);
  const size_t length = lead + (ranges.count - 1) * ranges.stride + ranges.run;
  // The rest of a mapping's last page reads as zeros, so truncation there would pass unseen.
  if (static_cast<size_t>(lseek(fd_, 0, SEEK_END)) < ranges.offset - lead + length) fail(EFAULT);
  void* window = mmap(nullptr, length, PROT_READ, MAP_SHARED, fd_, ranges.offset - lead);
  if (window == MAP_FAILED) fail(errno);
  // One fault for the whole window, and an error in place of SIGBUS. Kernels before 5.14 answer EINVAL.
  if (madvise(window, length, kPopulateRead) != 0 && errno == EFAULT) {
    munmap(window, length);
    fail(EIO);
  }
  const uint8_t* from = static_cast<const uint8_t*>(window) + lead;
  for (size_t i = 0; i < ranges.count; i++) std::memcpy(to + i * ranges.run, from + i * ranges.stride, ranges.run);
  munmap(window, length);
}

void SpanReader::fail(int cause) const {
  throw std::runtime_error("cannot read " + path_ + ": " +
                           (cause == EFAULT ? "it was cut short after its header was read" : std::strerror(cause)));
}

}  // namespace octavo
