// The timing model's records: a line of JSON for each launch, copy, event and wait, in the file that
// OCTAVO_EMULATOR_TIMING names. test/support/emulator/timing.ts reads them and says what each field means.
#pragma once

#include <optional>

#include "machine/basics.h"

namespace emulator {

// What is known of some work when the host queues it.
struct TimedCall {
  std::string path;
  u64 order;
  int device;
  const void* stream;
  bool at_prefill_clock;
};

// None unless the variable is set. It is read at each call, so that a program can time a part of what it does.
std::optional<TimedCall> timed_call(int device, const void* stream);

void log_timing(const TimedCall& call, const char* kind, const std::string& fields);

}  // namespace emulator
