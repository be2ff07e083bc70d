#pragma once

namespace emulator {

inline void count_call(const char*, int) {}

}  // namespace emulator
