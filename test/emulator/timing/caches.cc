#include "timing/caches.h"

#include <cstdlib>

namespace emulator {
namespace {

// Multiplying by 2^64 / phi spreads consecutive numbers evenly.
u64 place_among(u64 number, u64 places) { return (number * 0x9e3779b97f4a7c15 >> 32) * places >> 32; }

}  // namespace

CacheLine& L2Cache::touch(u64 number) {
  constexpr u64 kWays = 16;
  CacheLine* const set = &lines_[place_among(number, lines_.size() / kWays) * kWays];
  CacheLine* oldest = set;
  for (CacheLine* line = set; line < set + kWays; ++line) {
    if (line->number == number) return line->used = ++uses_, *line;
    if (line->used < oldest->used) oldest = line;
  }
  return *oldest = {number, ++uses_};
}

CacheLine& L1Caches::touch(u32 multiprocessor, u64 number, u16 launch, Cycles now) {
  constexpr i64 kLifetime = 4096;
  number |= u64(multiprocessor) << 48;
  CacheLine& line = lines_[place_among(number, lines_.size())];
  if (line.number != number || line.launch != launch || std::abs(i64(line.used) - now) > kLifetime)
    line = {.number = number, .launch = launch};
  line.used = now;
  return line;
}

}  // namespace emulator
