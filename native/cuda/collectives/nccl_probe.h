// Start-up tests and timings of NCCL. All ranks get the same answers.
#pragma once

#include "native/cuda/collectives/nccl.h"

namespace octavo::cuda {

// Checks its sums at several sizes, and that all ranks hold the same bits: it adds in an order of its own, and ranks
// that differ in a last bit would choose different experts. Gives the reason if it must not be used.
std::string test_nccl(Device& device, Nccl& nccl);

// The fewest values from which it is clearly faster than `exchange` at every size tried, if any. It may fail meanwhile.
std::optional<size_t> measure_nccl_threshold(Device& device, Nccl& nccl, Exchange& exchange);

}  // namespace octavo::cuda
