// Compiles only if our declarations of NCCL's interface agree with its own header.
#include <nccl.h>

#include <type_traits>

#include "native/cuda/collectives/nccl_api.h"

namespace ours = octavo::cuda::nccl;

static_assert(ours::kOldestVersion == NCCL_VERSION(2, 17, 0));
static_assert(ours::kSuccess == ncclSuccess && ours::kInProgress == ncclInProgress);
static_assert(ours::kFloat32 == ncclFloat32 && ours::kSum == ncclSum);
static_assert(ours::kFloat16 == ncclFloat16 && ours::kMax == ncclMax);

constexpr ncclConfig_t kTheirs = NCCL_CONFIG_INITIALIZER;
constexpr ours::Config kOurs;
#define SAME_PLACE(our, their) \
  (offsetof(ours::Config, our) == offsetof(ncclConfig_t, their) && sizeof kOurs.our == sizeof kTheirs.their)
#define SAME_DEFAULT(our, their) (SAME_PLACE(our, their) && kOurs.our == kTheirs.their)
static_assert(SAME_PLACE(size, size) && SAME_PLACE(version, version) && SAME_DEFAULT(magic, magic));
static_assert(SAME_DEFAULT(blocking, blocking) && SAME_DEFAULT(cluster_size, cgaClusterSize));
static_assert(SAME_DEFAULT(min_blocks, minCTAs) && SAME_DEFAULT(max_blocks, maxCTAs));
static_assert(SAME_DEFAULT(network, netName) && sizeof kOurs == offsetof(ncclConfig_t, splitShare));

template <typename A, typename B>
constexpr bool kPassedAlike = sizeof(A) == sizeof(B) && std::is_pointer_v<A> == std::is_pointer_v<B>;

template <typename R, typename... A, typename S, typename... B>
constexpr bool called_alike(R (*)(A...), S (*)(B...)) {
  return kPassedAlike<R, S> && (kPassedAlike<A, B> && ...);
}

#define SAME_CALL(name) called_alike(ours::Calls{}.name, name)
static_assert(SAME_CALL(ncclGetVersion) && SAME_CALL(ncclGetErrorString) && SAME_CALL(ncclGetUniqueId));
static_assert(SAME_CALL(ncclCommInitRankConfig) && SAME_CALL(ncclCommGetAsyncError));
static_assert(SAME_CALL(ncclCommAbort) && SAME_CALL(ncclAllReduce));
