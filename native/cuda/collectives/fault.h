// Why a way of exchanging data does not work on this machine.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "native/cuda/driver.h"
#include "native/distributed/process_group.h"

namespace octavo::cuda {

// As one rank sees it.
struct Fault {
  enum Kind {
    kNone,
    kNoAccess,
    kNotExported,
    kNotMapped,
    kNotPinned,
    kTimeout,
    kTimeoutUnderLoad,
    kWrongData,
    kWrongSums
  };

  Kind kind = kNone;
  int peer = 0;
  CUresult result = CUDA_SUCCESS;

  explicit operator bool() const { return kind != kNone; }
};

struct Diagnosis {
  std::string reason;
  // What the operator can try, if it was peer memory that failed.
  std::string remedy;
};

// Waits for every rank, and gives all of them the lowest rank's fault. `ordinals` names each rank's GPU.
std::optional<Diagnosis> agree(ProcessGroup& tp_group, const std::vector<int>& ordinals, const Fault& fault);

}  // namespace octavo::cuda
