// Start-up tests and timings of an exchange, with the kernels that steps will use. All ranks get the same answers.
#pragma once

#include "native/cuda/collectives/exchange.h"

namespace octavo::cuda {

// Sends changing data over every directed pair and through each all-reduce, under a short deadline that it
// leaves set. An exchange that fails must not be used again.
std::optional<Diagnosis> test_exchange(Device& device, const Topology& topology, Exchange& exchange);

// Some links carry light traffic and fail under a prefill's. This checks the sums of a tenth of a second of that,
// and a gather on every channel.
std::optional<Diagnosis> test_under_load(Device& device, const Topology& topology, Exchange& exchange);

// Whether a link died on any rank while the exchange was being timed.
std::optional<Diagnosis> agree_on_timeout(Device& device, const Topology& topology, const Exchange& exchange);

// How many times as fast `candidate` is at a middling size, if it is at least twice as fast in trial after trial.
// It need not have been tested yet, but must be before it is used.
std::optional<double> measure_speedup(Device& device, Exchange& candidate, Exchange& current);

// The fewest spans from which two-level beats two-shot by 3%, or Exchange::kNever.
int time_two_level_limit(Device& device, Exchange& exchange);

// The most spans at which one-shot is no slower than what the exchange would use otherwise.
int time_one_shot_limit(Device& device, Exchange& exchange);

}  // namespace octavo::cuda
