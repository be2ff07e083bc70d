#pragma once

#include "native/cuda/context.h"
#include "native/cuda/gpus.h"
#include "native/cuda/prefetcher.h"
#include "native/cuda/step_runner.h"
#include "native/program/shared_objects.h"

namespace octavo::cuda {

// A grid's y and z end at 65,535, and kernels index within a launch in 32 bits. Scratch memory is bounded by this too.
constexpr int kMaxLaunchRows = 16384;

// The launcher of an operation that works row by row. It may be given part of a step: then the buffers of the operation
// that it is passed start at that part's first row.
template <typename Op>
using RowKernel = std::function<void(const Op&, const Extent&)>;

class Device final : public Backend {
 public:
  Device(std::shared_ptr<ProcessGroup> tp_group, const GpuOptions& options);
  ~Device() override;

  ProcessGroup& tp_group() const { return *tp_group_; }
  Context& context() { return context_; }
  int ordinal() const { return options_.ordinal; }
  const Target& target() const { return target_; }
  const GpuOptions& options() const { return options_; }

  Prefetcher& prefetcher() { return prefetcher_; }

  void add_to_description(const std::string& clause) { description_ += "; " + clause; }
  const Tuning& tuning() const { return tuning_; }
  StepRunner& steps() { return steps_; }

  // This device's one T, built from the device on first use.
  template <typename T>
  T& shared() {
    return shared_.get<T>(*this);
  }

  // `check` runs after each wait for a program, and throws if a kernel has reported a fault, such as a peer's timeout.
  void after_each_run(std::function<void()> check) { checks_.push_back(std::move(check)); }

  std::string describe() const override { return description_; }
  MemoryInfo memory() const override;
  void* allocate(size_t bytes) override { return context_.allocate(bytes); }
  void release(void* data) override { context_.release(data); }
  void upload(void* to, const void* from, size_t bytes) override;
  void download(void* to, const void* from, size_t bytes) override;
  void copy(void* to, const void* from, size_t bytes) override;
  std::unique_ptr<CopyStream> open_copy_stream(size_t bytes) override;
  size_t operand_row_bytes(int width) const override;
  void pack_operand(const float* values, int width, void* row) const override;
  void unpack_operand(const void* row, int width, float* values) const override;
  size_t matrix_bytes(const Matrix& matrix) const override;
  void fill(const Matrix& matrix, const MatrixPiece& piece) override;
  std::unique_ptr<OffloadedExperts> offload_experts(std::span<ExpertLayer> layers, bool streams) override;
  Kernel prepare(const Operation& operation, std::span<const Operation> following) override;
  int max_launch_rows() const override { return kMaxLaunchRows; }
  void tune(const Tuning& tuning) override;
  GraphReport capture_graphs(std::span<const Program* const> programs) override;
  void run(const Program& program, const Extent& extent) override;
  double time(const Program& program, const Extent& extent, const Buffer& sweep) override;
  Profiler& profiler() override { return steps_.profiler(); }
  void submit(const Program& program, std::span<const int32_t> step, bool profiled, Program::Part part) override;
  void resume(const Program& program, std::span<const int32_t> step) override { steps_.resume(program, step); }
  bool is_idle() override { return context_.is_idle(); }
  std::span<const int32_t> collect() override;
  void enter() const override { context_.make_current(); }

 private:
  std::shared_ptr<ProcessGroup> tp_group_;
  GpuOptions options_;
  Tuning tuning_;
  GpuInfo info_;
  Target target_;
  std::string description_ = info_.name;
  Context context_;
  StepRunner steps_;
  Prefetcher prefetcher_{*this, target_, tuning_};
  std::vector<std::function<void()>> checks_;
  SharedObjects shared_;
};

}  // namespace octavo::cuda
