#include "native/cpu/device.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <chrono>
#include <cstring>
#include <stdexcept>

#include "generated/cpu_ops.h"

namespace octavo::cpu {

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas{Isa::kPortable};
#if defined(__x86_64__)
  // Every processor with AVX2 and FMA has F16C too.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return isas;
  isas.push_back(Isa::kAvx2);
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("avx512dq")) {
    return isas;
  }
  isas.push_back(Isa::kAvx512);
  if (__builtin_cpu_supports("avx512vnni")) isas.push_back(Isa::kAvx512Vnni);
#endif
  return isas;
}

const char* isa_name(Isa isa) {
  constexpr const char* kNames[] = {"portable", "avx2", "avx512", "avx512vnni"};
  return kNames[static_cast<int>(isa)];
}

Device::Device(std::shared_ptr<ProcessGroup> tp_group, int threads, Isa isa, Operands operands)
    : tp_group_(std::move(tp_group)), pool_(threads), isa_(isa), operands_(operands) {}

Device::~Device() {
  shared_.clear();
  for (const auto& [data, bytes] : allocations_) munmap(data, bytes);
}

std::string Device::describe() const {
  const int threads = pool_.size();
  return std::string("CPU (") + isa_name(isa_) + ", " + std::to_string(threads) +
         (threads > 1 ? " threads)" : " thread)");
}

MemoryInfo Device::memory() const {
  struct sysinfo info;
  sysinfo(&info);
  return {size_t{info.totalram} * info.mem_unit, size_t{info.freeram} * info.mem_unit};
}

// Pages are backed on first touch, so a large cache costs nothing until it fills.
void* Device::allocate(size_t bytes) {
  bytes = std::max<size_t>(bytes, 1);
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED)
    throw std::runtime_error("out of memory: cannot allocate " + std::to_string(bytes) + " bytes");
  madvise(data, bytes, MADV_HUGEPAGE);
  allocations_[data] = bytes;
  return data;
}

void Device::release(void* data) {
  munmap(data, allocations_.at(data));
  allocations_.erase(data);
}

void Device::upload(void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }

void Device::download(void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }

void Device::copy(void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }

size_t Device::operand_row_bytes(int width) const { return width * sizeof(float); }

void Device::pack_operand(const float* values, int width, void* row) const {
  std::memcpy(row, values, operand_row_bytes(width));
}

void Device::unpack_operand(const void* row, int width, float* values) const {
  std::memcpy(values, row, operand_row_bytes(width));
}

Kernel Device::prepare(const Operation& operation, std::span<const Operation>) {
  return std::visit([this](const auto& op) { return cpu::prepare(*this, op); }, operation);
}

void Device::run(const Program& program, const Extent& extent) { program.launch(extent); }

double Device::time(const Program& program, const Extent& extent, const Buffer& sweep) {
  std::memset(sweep.data, 0, sweep.rows * sweep.row_bytes);
  const auto start = std::chrono::steady_clock::now();
  run(program, extent);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// The work happens in collect, so that queueing the next step does not hold back this one's results. With no step
// before it, a forward pass runs at once, while its masks are made.
void Device::submit(const Program& program, std::span<const int32_t> step, bool profiled, Program::Part part) {
  QueuedStep queued{&program, {step.begin(), step.end()}, profiled};
  if (part == Program::Part::kForward && queue_.empty()) {
    launch(queued, part);
    queued.left = Program::Part::kSampler;
  }
  queue_.push_back(std::move(queued));
}

void Device::resume(const Program&, std::span<const int32_t> step) {
  queue_.back().words.assign(step.begin(), step.end());
}

std::span<const int32_t> Device::collect() {
  const QueuedStep step = std::move(queue_.front());
  queue_.pop_front();
  launch(step, step.left);
  return {step.program->results->as<int32_t>(), static_cast<size_t>(header_of(step.words).result_words)};
}

void Device::launch(const QueuedStep& step, Program::Part part) {
  const StepHeader& header = header_of(step.words);
  upload(step.program->step->data, step.words.data(), step.words.size() * sizeof(int32_t));
  if (part != Program::Part::kSampler) profiler_.times.clear();
  profiler_.is_on = step.profiled;
  step.program->launch(extent_of(header), part);
  profiler_.is_on = false;
}

}  // namespace octavo::cpu
