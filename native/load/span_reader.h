#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace octavo {

// `count` ranges of `run` bytes, `stride` apart, from `offset`.
struct FileSpan {
  size_t offset, run, stride, count;
};

// Reads spans of a file as one stream of bytes.
class SpanReader {
 public:
  SpanReader(std::string path, std::vector<FileSpan> spans);
  ~SpanReader();
  SpanReader(const SpanReader&) = delete;
  SpanReader& operator=(const SpanReader&) = delete;

  size_t total_bytes() const;
  void read(uint8_t* to, size_t bytes);

 private:
  void read_range(uint8_t* to, size_t offset, size_t bytes) const;
  void gather(uint8_t* to, const FileSpan& ranges) const;
  [[noreturn]] void fail(int cause) const;

  std::string path_;
  std::vector<FileSpan> spans_;
  int fd_;
  size_t span_ = 0, done_in_span_ = 0;
};

}  // namespace octavo
