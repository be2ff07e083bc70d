// The parameters and block sizes of the kernels of speculative decoding.
#pragma once

#include "kernels/drafts.h"
#include "kernels/lookup.h"

namespace octavo::cuda {

constexpr int kDraftThreads = 256;
constexpr int kLookupThreads = 1024;

struct NextDraftParams {
  Drafter drafter;
  const OutputResult* sampled;
};

}  // namespace octavo::cuda
