#include "timing/log.h"

#include <cstdlib>

namespace emulator {

// The driver's lock covers the count.
std::optional<TimedCall> timed_call(int device, const void* stream) {
  static u64 calls = 0;
  const char *path = getenv("OCTAVO_EMULATOR_TIMING"), *clock = getenv("OCTAVO_EMULATOR_CLOCK");
  if (!path || !*path) return std::nullopt;
  const bool prefill = clock && std::string(clock) == "prefill";
  if (clock && !prefill && std::string(clock) != "decode")
    raise(Status::kInvalidValue, "OCTAVO_EMULATOR_CLOCK must be decode or prefill, not \"%s\"", clock);
  return TimedCall{path, calls++, device, stream, prefill};
}

void log_timing(const TimedCall& call, const char* kind, const std::string& fields) {
  append_line(call.path, format(R"({"kind":"%s","order":%lu,"device":%d,"stream":"%p",)", kind, call.order, call.device,
                                call.stream) +
                             fields + "}");
}

}  // namespace emulator
