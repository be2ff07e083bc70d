// A stand-in for NCCL, which cannot run on the virtual GPU. It keeps the contract that nccl.h and NCCL's manual give
// for a communicator that does not block, and refuses a caller who breaks it. It sums on the host, in a ring's order.
//
// OCTAVO_EMULATOR_NCCL plants one fault: old, no-start, stuck-start, wrong, disagrees, stuck, dies or slow.
#include <cuda.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <string>
#include <thread>

namespace {

using namespace std::chrono_literals;

enum Result { kSuccess, kCudaError, kSystemError, kInternalError, kBadArgument, kBadUsage, kRemoteError, kInProgress };
constexpr int kFloat16 = 6, kFloat32 = 7, kSum = 0, kMax = 2, kMaxRanks = 16;
constexpr size_t kMaxValues = 16 << 20;
// More than a probe makes.
constexpr size_t kCallsBeforeDeath = 12;

struct UniqueId {
  int process, descriptor;
  char rest[120];
};

struct ConfigHead {
  size_t size;
  unsigned magic, version;
  int blocking;
};

// In memory that all ranks map.
struct Board {
  std::atomic<uint64_t> arrivals;
  float terms[kMaxRanks][kMaxValues];
};

bool has_fault(const char* name) {
  const char* fault = std::getenv("OCTAVO_EMULATOR_NCCL");
  return fault && std::strcmp(fault, name) == 0;
}

// A sum is a kernel of NCCL's, and in this mode no kernel runs.
bool is_launch_only() {
  const char* value = std::getenv("OCTAVO_EMULATOR_LAUNCH_ONLY");
  return value && *value;
}

struct Comm {
  // A graph may run one many times.
  struct Call {
    Comm* comm;
    size_t count;
    bool is_sum;
  };

  int rank, ranks;
  Board* board = nullptr;
  float* values = nullptr;
  uint64_t barriers = 0;
  std::atomic<bool> aborted = false;
  std::atomic<Result> state = kSuccess;
  std::atomic<size_t> sums = 0, calls_in_graphs = 0;
  std::deque<Call> calls = {};
  std::thread job = {};

  bool is_last() const { return rank == ranks - 1; }

  void meet() {
    board->arrivals++;
    barriers++;
    while (board->arrivals < barriers * ranks && !aborted) std::this_thread::sleep_for(50us);
  }

  void stall(std::chrono::milliseconds time) const {
    for (; time > 0ms && !aborted; time -= 10ms) std::this_thread::sleep_for(10ms);
  }

  // As NCCL does, on another thread and after the caller has gone on.
  Result in_background(std::function<Result()> work) {
    if (job.joinable()) job.join();
    CUcontext context;
    if (cuCtxGetCurrent(&context) != CUDA_SUCCESS || !context) return kCudaError;
    state = kInProgress;
    job = std::thread([this, context, work] {
      cuCtxSetCurrent(context);
      std::this_thread::sleep_for(100us);
      state = work();
    });
    return kInProgress;
  }

  // The sum of float16 values, or the maximum of float32 ones.
  void reduce(size_t count, bool is_sum) {
    if (has_fault("dies") && ++sums > kCallsBeforeDeath) return;
    if (has_fault("stuck") && is_last()) stall(1h);
    if (has_fault("slow")) stall(5s);
    _Float16* halves = reinterpret_cast<_Float16*>(values);
    for (size_t i = 0; i < count; i++) board->terms[rank][i] = is_sum ? halves[i] : values[i];
    meet();
    const bool own_order = has_fault("disagrees");
    for (size_t i = 0; i < count; i++) {
      const int first = own_order ? rank : i * ranks / count;
      float total = 0;
      for (int turn = 0; turn < ranks; turn++) {
        const float term = board->terms[(first + turn) % ranks][i];
        total = is_sum ? static_cast<_Float16>(total + term) : std::max(total, term);
      }
      if (is_sum) halves[i] = total;
      if (!is_sum) values[i] = total;
    }
    if (has_fault("wrong") && is_sum) halves[count - 1] += 100;
    meet();
  }
};

CUdeviceptr address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

// As NCCL does, it learns of a graph's end from a user object.
bool note_capture(Comm& comm, CUstream stream) {
  CUstreamCaptureStatus status;
  CUgraph graph;
  if (cuStreamGetCaptureInfo(stream, &status, nullptr, &graph, nullptr, nullptr, nullptr)) return false;
  if (status == CU_STREAM_CAPTURE_STATUS_NONE) return true;
  comm.calls_in_graphs++;
  const auto release = [](void* its) { static_cast<Comm*>(its)->calls_in_graphs--; };
  CUuserObject object;
  return !cuUserObjectCreate(&object, &comm, release, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC) &&
         !cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
}

}  // namespace

extern "C" {

int ncclGetVersion(int* version) {
  *version = has_fault("old") ? 21602 : 22703;
  return kSuccess;
}

const char* ncclGetErrorString(int result) {
  if (result == kSystemError) return "a system call failed";
  return result == kRemoteError ? "a peer went away" : "the stand-in was misused";
}

int ncclGetUniqueId(void* to) {
  UniqueId id{getpid(), memfd_create("nccl-stand-in", MFD_CLOEXEC), {}};
  std::memset(id.rest, 0xa5, sizeof id.rest);
  std::memcpy(to, &id, sizeof id);
  return ftruncate(id.descriptor, sizeof(Board)) == 0 ? kSuccess : kSystemError;
}

struct PassedId {
  char bytes[sizeof(UniqueId)];
};

int ncclCommInitRankConfig(void** handle, int ranks, PassedId passed, int rank, const void* settings) {
  const auto id = std::bit_cast<UniqueId>(passed);
  const auto& config = *static_cast<const ConfigHead*>(settings);
  const bool is_whole = id.rest[sizeof id.rest - 1] == static_cast<char>(0xa5);
  if (config.magic != 0xcafebeef || config.blocking != 0 || !is_whole || rank >= ranks) return kBadArgument;
  auto* comm = new Comm{rank, ranks};
  *handle = comm;
  return comm->in_background([comm, id] {
    if (has_fault("no-start")) return kSystemError;
    if (has_fault("stuck-start") && comm->is_last()) comm->stall(1h);
    const std::string path = "/proc/" + std::to_string(id.process) + "/fd/" + std::to_string(id.descriptor);
    const int descriptor = open(path.c_str(), O_RDWR);
    void* board = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    close(descriptor);
    if (board == MAP_FAILED) return kSystemError;
    comm->board = static_cast<Board*>(board);
    if (cuMemHostAlloc(reinterpret_cast<void**>(&comm->values), kMaxValues * sizeof(float), 0)) return kCudaError;
    comm->meet();
    return kSuccess;
  });
}

int ncclCommGetAsyncError(void* handle, int* result) {
  const Comm& comm = *static_cast<Comm*>(handle);
  *result = comm.sums > kCallsBeforeDeath ? kRemoteError : comm.state.load();
  return kSuccess;
}

// Like NCCL's, it does not return while a graph holds a call. Queued calls point into the communicator, so that stays.
int ncclCommAbort(void* handle) {
  Comm& comm = *static_cast<Comm*>(handle);
  if (comm.aborted.exchange(true)) std::abort();
  if (comm.job.joinable()) comm.job.join();
  while (comm.calls_in_graphs > 0) std::this_thread::sleep_for(10ms);
  return kSuccess;
}

int ncclAllReduce(const void* from, void* to, size_t count, int type, int operation, void* handle, CUstream stream) {
  Comm& comm = *static_cast<Comm*>(handle);
  if (comm.state != kSuccess || comm.aborted) return kBadUsage;
  const bool is_sum = operation == kSum;
  if (type != (is_sum ? kFloat16 : kFloat32) || (!is_sum && operation != kMax) || count > kMaxValues || !from || !to)
    return kBadArgument;
  Comm::Call& call = comm.calls.emplace_back(Comm::Call{&comm, count, is_sum});
  const bool runs = !is_launch_only();
  return comm.in_background([=, &comm, &call] {
    if (!note_capture(comm, stream)) return kCudaError;
    if (!runs) return kSuccess;
    const auto sum = [](void* data) {
      const auto& [its_comm, its_count, sums] = *static_cast<Comm::Call*>(data);
      its_comm->reduce(its_count, sums);
    };
    const size_t bytes = count * (is_sum ? sizeof(_Float16) : sizeof(float));
    const bool failed = cuMemcpyDtoHAsync(comm.values, address(from), bytes, stream) ||
                        cuLaunchHostFunc(stream, sum, &call) ||
                        cuMemcpyHtoDAsync(address(to), comm.values, bytes, stream);
    return failed ? kCudaError : kSuccess;
  });
}

}  // extern "C"
