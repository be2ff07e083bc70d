#pragma once

#include <deque>
#include <unordered_map>

#include "kernels/cpu/matmul.h"
#include "native/cpu/thread_pool.h"
#include "native/distributed/process_group.h"
#include "native/program/backend.h"
#include "native/program/shared_objects.h"

namespace octavo::cpu {

// The instruction sets that this processor runs, best last.
std::vector<Isa> supported_isas();
const char* isa_name(Isa isa);

class Device final : public Backend {
 public:
  Device(std::shared_ptr<ProcessGroup> tp_group, int threads, Isa isa, Operands operands);
  ~Device() override;

  ProcessGroup& tp_group() const { return *tp_group_; }
  ThreadPool& pool() { return pool_; }
  Isa isa() const { return isa_; }
  Operands operands() const { return operands_; }

  // This device's one T, built from the device on first use.
  template <typename T>
  T& shared() {
    return shared_.get<T>(*this);
  }

  std::string describe() const override;
  MemoryInfo memory() const override;
  bool has_int16_keys() const override { return true; }
  void* allocate(size_t bytes) override;
  void release(void* data) override;
  void upload(void* to, const void* from, size_t bytes) override;
  void download(void* to, const void* from, size_t bytes) override;
  void copy(void* to, const void* from, size_t bytes) override;
  size_t operand_row_bytes(int width) const override;
  void pack_operand(const float* values, int width, void* row) const override;
  void unpack_operand(const void* row, int width, float* values) const override;
  size_t matrix_bytes(const Matrix& matrix) const override;
  void fill(const Matrix& matrix, const MatrixPiece& piece) override;
  Kernel prepare(const Operation& operation, std::span<const Operation> following) override;
  void run(const Program& program, const Extent& extent) override;
  double time(const Program& program, const Extent& extent, const Buffer& sweep) override;
  Profiler& profiler() override { return profiler_; }
  void submit(const Program& program, std::span<const int32_t> step, bool profiled, Program::Part part) override;
  void resume(const Program& program, std::span<const int32_t> step) override;
  bool is_idle() override { return true; }
  std::span<const int32_t> collect() override;

 private:
  struct QueuedStep {
    const Program* program;
    std::vector<int32_t> words;
    bool profiled;
    Program::Part left = Program::Part::kWhole;
  };

  struct ClockProfiler final : Profiler {
    void begin(const std::string& name) override { times.push_back({&name, microseconds_now(), 0, false}); }
    void end() override { times.back().end = microseconds_now(); }
  };

  void launch(const QueuedStep& step, Program::Part part);

  std::shared_ptr<ProcessGroup> tp_group_;
  ThreadPool pool_;
  Isa isa_;
  Operands operands_;
  std::unordered_map<void*, size_t> allocations_;
  std::deque<QueuedStep> queue_;
  ClockProfiler profiler_;
  SharedObjects shared_;
};

}  // namespace octavo::cpu
