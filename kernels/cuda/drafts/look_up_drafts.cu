// Prompt lookup (kernels/lookup.h), with a block for each output. Threads scan back four tokens at a time.
// The latency of the page table and the token cache bounds it: 32 such pairs of loads a thread at 131,072 tokens.
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/drafts/params.h"

namespace octavo::cuda {

extern "C" __global__ void __launch_bounds__(kLookupThreads) look_up_drafts(const Lookup lookup) {
  await_previous_launch();
  lookup.run(WholeBlock{}, blockIdx.x);
}

}  // namespace octavo::cuda
