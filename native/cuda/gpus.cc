#include "native/cuda/gpus.h"

#include <algorithm>
#include <chrono>

#include "native/cuda/collectives.h"
#include "native/cuda/device.h"

namespace octavo::cuda {

GpuInfo describe_gpu(int ordinal) {
  CUdevice device;
  OCTAVO_CUDA(cuDeviceGet, &device, ordinal);
  const auto attribute = [&](CUdevice_attribute which) {
    int value;
    OCTAVO_CUDA(cuDeviceGetAttribute, &value, which, device);
    return value;
  };
  char name[256];
  OCTAVO_CUDA(cuDeviceGetName, name, sizeof name, device);
  char pci_address[32];
  OCTAVO_CUDA(cuDeviceGetPCIBusId, pci_address, sizeof pci_address, device);
  size_t memory;
  OCTAVO_CUDA(cuDeviceTotalMem, &memory, device);
  const Target target{
      .architecture = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                      attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
      .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
      .multiprocessor_shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
      .block_shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
      .l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
  };
  return {name, memory, target, pci_address};
}

std::vector<GpuInfo> list_gpus() {
  int count;
  OCTAVO_CUDA(cuDeviceGetCount, &count);
  std::vector<GpuInfo> gpus;
  for (int ordinal = 0; ordinal < count; ordinal++) gpus.push_back(describe_gpu(ordinal));
  return gpus;
}

double measure_copy_bandwidth(int ordinal, size_t bytes) {
  constexpr int kRounds = 4, kCopies = 8;
  Context context(ordinal, describe_gpu(ordinal).target.architecture);
  const CUdeviceptr from = address(context.allocate(bytes)), to = address(context.allocate(bytes));
  double best = 0;
  for (int round = 0; round < kRounds; round++) {
    context.synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int copy = 0; copy < kCopies; copy++) OCTAVO_CUDA(cuMemcpyDtoDAsync, to, from, bytes, context.stream());
    context.synchronize();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2.0 * kCopies * bytes / elapsed.count());
  }
  return best;
}

std::unique_ptr<Backend> open_gpu(std::shared_ptr<ProcessGroup> tp_group, const GpuOptions& options) {
  auto device = std::make_unique<Device>(std::move(tp_group), options);
  // A machine whose GPUs cannot exchange data should say so before anything is loaded.
  if (device->tp_group().size() > 1) device->shared<Collectives>();
  return device;
}

}  // namespace octavo::cuda
