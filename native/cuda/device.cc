#include "native/cuda/device.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "generated/cuda_ops.h"
#include "native/cuda/copy_stream.h"
#include "native/cuda/experts/expert_store.h"

namespace octavo::cuda {
namespace {

GpuInfo describe_usable_gpu(int ordinal) {
  const GpuInfo info = describe_gpu(ordinal);
  if (info.target.architecture < 80) {
    throw std::runtime_error("GPU " + std::to_string(ordinal) + " (" + info.name + ") is sm_" +
                             std::to_string(info.target.architecture) + ", and the kernels need sm_80 or later");
  }
  return info;
}

Target agree_on_target(ProcessGroup& tp_group, Target target) {
  for (int* field : {&target.architecture, &target.multiprocessors, &target.multiprocessor_shared_bytes,
                     &target.block_shared_bytes, &target.l2_bytes}) {
    *field = std::ranges::min(tp_group.exchange(*field));
  }
  return target;
}

Kernel bind_rows(const auto&, Kernel kernel) { return kernel; }

template <typename Op>
Kernel bind_rows(const Op& op, RowKernel<Op> kernel) {
  return [op, kernel = std::move(kernel)](const Extent& extent) {
    if (extent.first_row == 0) return kernel(op, extent);
    Op rest = op;
    rest.skip_rows(extent.first_row);
    kernel(rest, extent);
  };
}

}  // namespace

Device::Device(std::shared_ptr<ProcessGroup> tp_group, const GpuOptions& options)
    : tp_group_(std::move(tp_group)),
      options_(options),
      info_(describe_usable_gpu(options.ordinal)),
      target_(agree_on_target(*tp_group_, info_.target)),
      context_(options.ordinal, target_.architecture),
      steps_(context_, tuning_, options.graphs, tp_group_->size() > 1) {
  if (target_.architecture < 90) steps_.forbid_dependent_launch();
  tune(options.tuning);
}

void Device::tune(const Tuning& tuning) {
  tuning_ = tuning;
  if (options_.all_reduce == AllReduce::kRing) tuning_.prefill_route = AllReduce::kRing;
}

// NCCL does not close while a graph holds one of its calls. Closing it ends a kernel that is stuck, so nothing waits
// here.
Device::~Device() {
  driver().cuCtxSetCurrent(context_.primary());
  steps_.clear_graphs();
}

MemoryInfo Device::memory() const {
  MemoryInfo memory;
  OCTAVO_CUDA(cuMemGetInfo, &memory.free, &memory.total);
  return memory;
}

void Device::upload(void* to, const void* from, size_t bytes) {
  OCTAVO_CUDA(cuMemcpyHtoDAsync, address(to), from, bytes, context_.stream());
  context_.synchronize();
}

void Device::download(void* to, const void* from, size_t bytes) {
  OCTAVO_CUDA(cuMemcpyDtoHAsync, to, address(from), bytes, context_.stream());
  context_.synchronize();
}

void Device::copy(void* to, const void* from, size_t bytes) {
  OCTAVO_CUDA(cuMemcpyDtoDAsync, address(to), address(from), bytes, context_.stream());
}

// The caches are zeroed in the main stream, which this one does not follow.
std::unique_ptr<CopyStream> Device::open_copy_stream(size_t bytes) {
  context_.synchronize();
  return std::make_unique<StagedCopyStream>(context_, bytes);
}

std::unique_ptr<OffloadedExperts> Device::offload_experts(std::span<ExpertLayer> layers, bool streams) {
  return std::make_unique<ExpertStore>(context_, layers, streams);
}

Kernel Device::prepare(const Operation& operation, std::span<const Operation> following) {
  Kernel kernel = std::visit([this](const auto& op) { return bind_rows(op, cuda::prepare(*this, op)); }, operation);
  return prefetcher_.follow(operation, following, std::move(kernel));
}

GraphReport Device::capture_graphs(std::span<const Program* const> programs) {
  graphs_hold_scratch_ = true;
  return steps_.capture_graphs(*tp_group_, programs);
}

void Device::run(const Program& program, const Extent& extent) {
  steps_.launch(program, extent);
  context_.synchronize();
  for (const auto& check : checks_) check();
}

double Device::time(const Program& program, const Extent& extent, const Buffer& sweep) {
  const double seconds = steps_.time(program, extent, sweep);
  for (const auto& check : checks_) check();
  return seconds;
}

void Device::submit(const Program& program, std::span<const int32_t> step, bool profiled, Program::Part part) {
  steps_.submit(program, step, profiled, part);
}

std::span<const int32_t> Device::collect() {
  const std::span<const int32_t> results = steps_.collect();
  for (const auto& check : checks_) check();
  return results;
}

}  // namespace octavo::cuda
