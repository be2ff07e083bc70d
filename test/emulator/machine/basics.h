// Short integer names, and the one kind of error.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>

namespace emulator {

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i8 = int8_t;
using i16 = int16_t;
using i32 = int32_t;
using i64 = int64_t;

template <class To, class From>
constexpr To bits_as(From value) {
  return __builtin_bit_cast(To, value);
}

constexpr u64 round_up(u64 value, u64 step) { return (value + step - 1) / step * step; }

// The CUresult values that the machine raises; driver/driver.h checks them against cuda.h.
enum class Status : int {
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kInvalidPtx = 218,
  kIllegalAddress = 700,
  kTimeout = 702,
  kAssert = 710,
  kIllegalInstruction = 715,
  kMisaligned = 716,
  kLaunchFailed = 719,
};

struct Fault {
  Status status;
  std::string message;
};

std::string format(const char* pattern, ...) __attribute__((format(printf, 1, 2)));
[[noreturn]] void raise(Status status, const char* pattern, ...) __attribute__((format(printf, 2, 3)));
// One write, so that the lines of several processes do not mix.
void append_line(const std::string& path, std::string line);
u64 monotonic_nanoseconds();

}  // namespace emulator
