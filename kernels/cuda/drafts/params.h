#pragma once

#include "kernels/drafts.h"

namespace octavo::cuda {

constexpr int kDraftThreads = 256;

struct NextDraftParams {
  Drafter drafter;
  const OutputResult* drawn;
};

}  // namespace octavo::cuda
