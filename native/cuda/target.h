#pragma once

namespace octavo::cuda {

// What kernels are chosen and planned for. A plan fixes the order of its sums and ranks must agree to the bit, so all
// of them use one target: in each field, the least that any of their GPUs has.
struct Target {
  // Such as 120.
  int architecture;
  int multiprocessors;
  // Shared memory: of a multiprocessor, and the most that one block may ask for.
  int multiprocessor_shared_bytes, block_shared_bytes;
  int l2_bytes;

  // The driver keeps this much of a multiprocessor's shared memory for each block.
  int reserved_shared_bytes() const { return multiprocessor_shared_bytes - block_shared_bytes; }
};

}  // namespace octavo::cuda
