// The little of NCCL's C interface that we call, so that building needs no NCCL. `npm run test:outside` holds it
// against nccl.h.
#pragma once

#include <cuda.h>

#include <climits>
#include <cstddef>

namespace octavo::cuda::nccl {

constexpr int kOldestVersion = 21700;
constexpr int kSuccess = 0, kInProgress = 7;
constexpr int kFloat16 = 6, kFloat32 = 7, kSum = 0, kMax = 2;

using Comm = struct OpaqueComm*;

struct UniqueId {
  char bytes[128];
};

// As in the oldest version. Later ones take `size` bytes and give their newer fields defaults.
struct Config {
  size_t size = sizeof(Config);
  unsigned magic = 0xcafebeef;
  unsigned version = kOldestVersion;
  int blocking = INT_MIN;
  int cluster_size = INT_MIN;
  int min_blocks = INT_MIN;
  int max_blocks = INT_MIN;
  const char* network = nullptr;
};

struct Calls {
  int (*ncclGetVersion)(int* version);
  const char* (*ncclGetErrorString)(int result);
  int (*ncclGetUniqueId)(UniqueId* id);
  int (*ncclCommInitRankConfig)(Comm* comm, int ranks, UniqueId id, int rank, Config* config);
  int (*ncclCommGetAsyncError)(Comm comm, int* result);
  int (*ncclCommAbort)(Comm comm);
  int (*ncclAllReduce)(const void* from, void* to, size_t count, int type, int operation, Comm comm, CUstream stream);
};

}  // namespace octavo::cuda::nccl
