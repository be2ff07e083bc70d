// Trying an exchange on the machine at hand, with the kernels that steps will use. All ranks get the same answers.
#pragma once

#include "native/cuda/collectives/exchange.h"

namespace octavo::cuda {

// Sends changing data over every directed pair and through both all-reduces, under a deadline. An exchange that fails
// must not be used again.
std::optional<Verdict> test_exchange(Device& device, const Topology& topology, Exchange& exchange);

// The most spans at which the push is no slower than the two-shot.
int time_push_limit(Device& device, Exchange& exchange);

}  // namespace octavo::cuda
