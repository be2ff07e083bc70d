// Trying an exchange on the machine at hand, with the kernels that steps will use. All ranks get the same answers.
#pragma once

#include "native/cuda/collectives/exchange.h"

namespace octavo::cuda {

// Sends changing data over every directed pair and through both all-reduces, under a deadline. An exchange that fails
// must not be used again.
std::optional<Verdict> test_exchange(Device& device, const Topology& topology, Exchange& exchange);

// How many times as fast `challenger` is at a middling size, if it is at least twice as fast in trial after trial.
// It need not have been tested yet, but must be before it is used.
std::optional<double> time_clear_lead(Device& device, Exchange& challenger, Exchange& holder);

// The most spans at which the push is no slower than the two-shot.
int time_push_limit(Device& device, Exchange& exchange);

}  // namespace octavo::cuda
