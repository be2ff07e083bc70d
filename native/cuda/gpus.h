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

// How ranks exchange data: src/addon/types.ts says what each means.
enum class AllReduce { kAuto, kPeer, kHost, kOneShot, kTwoShot, kTwoLevel, kNccl };

struct GpuOptions {
  int ordinal;
  bool graphs;
  AllReduce all_reduce;
  // Prefill steps of this many rows or more run in halves (overlap.h).
  std::optional<int> overlap_rows;
  // The file or soname to open. Without one, NCCL is not tried.
  std::optional<std::string> nccl_library;
  // How much of the next weights a one-row all-reduce brings into the L2 cache (prefetcher.h).
  size_t prefetch_bytes = 0;
  std::optional<bool> pull = {};
};

GpuInfo describe_gpu(int ordinal);
std::vector<GpuInfo> list_gpus();
double measure_copy_bandwidth(int ordinal, size_t bytes);
std::unique_ptr<Backend> open_gpu(std::shared_ptr<ProcessGroup> tp_group, const GpuOptions& options);

}  // namespace octavo::cuda
