#include "native/distributed/futex.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

namespace octavo {
namespace {

using Clock = std::chrono::steady_clock;
constexpr auto kSpin = std::chrono::microseconds(100);

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

bool spin_while(const Word& word, int32_t value) {
  const auto end = Clock::now() + kSpin;
  do {
    for (int i = 0; i < 32; i++) {
      if (word.load() != value) return true;
      relax();
    }
    // With more ranks than cores, the thread that we wait for may need this one.
    sched_yield();
  } while (Clock::now() < end);
  return false;
}

bool sleep_while(const Word& word, int32_t value, std::chrono::nanoseconds timeout) {
  const auto end = Clock::now() + timeout;
  while (word.load() == value) {
    const int64_t left = std::chrono::nanoseconds(end - Clock::now()).count();
    if (left <= 0) return false;
    const timespec relative{left / 1'000'000'000, left % 1'000'000'000};
    syscall(SYS_futex, &word, FUTEX_WAIT, value, &relative, nullptr, 0);
  }
  return true;
}

void wake_all(const Word& word) { syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0); }

}  // namespace octavo
