// Waiting on a word of memory, within a process or across processes.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace octavo {

using Word = std::atomic<int32_t>;

// Spins while the word is `value`, for some tens of microseconds, yielding to any thread that wants the core.
// True if it changed.
bool spin_while(const Word& word, int32_t value);

// Sleeps while the word is `value`. False if the time ran out.
bool sleep_while(const Word& word, int32_t value, std::chrono::nanoseconds timeout);

void wake_all(const Word& word);

}  // namespace octavo
