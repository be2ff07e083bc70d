// Times each operation of a step, for a trace.
#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace octavo {

struct OperationTime {
  const std::string* name;
  // In microseconds of the host's monotonic clock.
  double start, end;
  bool on_side_stream;
};

inline double microseconds_now() {
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

class Profiler {
 public:
  virtual ~Profiler() = default;

  // While this is set, `begin` and `end` are called around each operation that is launched.
  bool is_on = false;
  // Those of the step that was collected last, if it was profiled.
  std::vector<OperationTime> times;

  virtual void begin(const std::string& name) = 0;
  virtual void end() = 0;
};

}  // namespace octavo
