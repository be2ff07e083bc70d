// Trying an exchange on the machine at hand, with the kernels that steps will use. All ranks get the same answers.
#pragma once

#include "native/cuda/collectives/exchange.h"

namespace octavo::cuda {

// Sends changing data over every directed pair and through both all-reduces, under a short deadline that it
// leaves set. An exchange that fails must not be used again.
std::optional<Verdict> test_exchange(Device& device, const Topology& topology, Exchange& exchange);

// Some links carry light traffic and fail under a prefill's. This checks the sums of a tenth of a second of that.
std::optional<Verdict> test_under_load(Device& device, const Topology& topology, Exchange& exchange);

// Whether a link died on any rank while the exchange was being timed.
std::optional<Verdict> agree_on_silence(Device& device, const Topology& topology, const Exchange& exchange);

// How many times as fast `challenger` is at a middling size, if it is at least twice as fast in trial after trial.
// It need not have been tested yet, but must be before it is used.
std::optional<double> time_clear_lead(Device& device, Exchange& challenger, Exchange& holder);

// The most spans at which the push is no slower than the two-shot.
int time_one_shot_limit(Device& device, Exchange& exchange);

}  // namespace octavo::cuda
