// The way into the CUDA back end, free of CUDA's own headers.
#pragma once

#include <memory>
#include <optional>

#include "native/cuda/target.h"
#include "native/distributed/process_group.h"
#include "native/program/backend.h"

namespace octavo::cuda {

struct GpuInfo {
  std::string name;
  size_t memory;
  Target target;
  std::string pci_address;
};

struct GpuOptions {
  int ordinal;
  bool graphs;
  AllReduce all_reduce;
  // The file or soname to open. Without one, NCCL is not tried.
  std::optional<std::string> nccl_library;
  std::optional<bool> pull = {};
  Tuning tuning = {};
};

GpuInfo describe_gpu(int ordinal);
std::vector<GpuInfo> list_gpus();
double measure_copy_bandwidth(int ordinal, size_t bytes);
std::unique_ptr<Backend> open_gpu(std::shared_ptr<ProcessGroup> tp_group, const GpuOptions& options);

}  // namespace octavo::cuda
