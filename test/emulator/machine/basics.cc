#include "machine/basics.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <ctime>

#include "machine/warp.h"

namespace emulator {
namespace {

std::string format_list(const char* pattern, va_list arguments) {
  char text[2048];
  vsnprintf(text, sizeof text, pattern, arguments);
  return text;
}

}  // namespace

#define FORMAT_ARGUMENTS(name)                              \
  va_list arguments;                                        \
  va_start(arguments, pattern);                             \
  const std::string name = format_list(pattern, arguments); \
  va_end(arguments)

std::string format(const char* pattern, ...) {
  FORMAT_ARGUMENTS(text);
  return text;
}

void raise(Status status, const char* pattern, ...) {
  FORMAT_ARGUMENTS(text);
  throw Fault{status, text};
}

void fail(const Warp& warp, const Op* op, u32 lane, Status status, const char* pattern, ...) {
  FORMAT_ARGUMENTS(text);
  const Kernel& kernel = *warp.block->launch->kernel;
  const Dim3& block = warp.block->index;
  raise(status, "%s in kernel %s at %s, block (%u,%u,%u), thread %u", text.c_str(), kernel.name.c_str(),
        kernel.describe(op).c_str(), block.x, block.y, block.z, warp.index * kLanes + lane);
}

void append_line(const std::string& path, std::string line) {
  line += '\n';
  const int file = open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  const bool written = file >= 0 && write(file, line.data(), line.size()) == ssize_t(line.size());
  const int reason = errno;
  close(file);
  if (!written) raise(Status::kInvalidValue, "cannot write to %s: %s", path.c_str(), strerror(reason));
}

u64 monotonic_nanoseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return u64(now.tv_sec) * 1'000'000'000 + now.tv_nsec;
}

}  // namespace emulator
