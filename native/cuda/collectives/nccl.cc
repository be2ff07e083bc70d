#include "native/cuda/collectives/nccl.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "kernels/cuda/operand.h"

namespace octavo::cuda {
namespace {

// The sums wait here for the norm. Longer messages go in slices.
constexpr size_t kMaxSpans = 32 << 10;
static_assert(kMaxSpans >= kTwoShotChannels);

// The mailboxes may be in use as receive buffers, so these few bytes go by the process group's exchanges.
std::string broadcast(ProcessGroup& tp_group, int from, std::string bytes) {
  const size_t size = tp_group.exchange(bytes.size())[from];
  bytes.resize((size + 3) / 4 * 4);
  for (size_t at = 0; at < size; at += 4) {
    uint32_t word;
    std::memcpy(&word, &bytes[at], 4);
    word = tp_group.exchange(word)[from];
    std::memcpy(&bytes[at], &word, 4);
  }
  return bytes.substr(0, size);
}

// The same buffers, from that row on.
AllReduceParams from_row(AllReduceParams params, size_t row) {
  const size_t values = row * params.width;
  if (params.partial) params.partial += values;
  if (params.exact_output) params.exact_output += values;
  params.residual += values;
  if (params.output) params.output += row * operand_row_size(params.width);
  return params;
}

}  // namespace

Nccl::Nccl(Device& device, const std::string& library)
    : device_(device),
      largest_(device.context().function("nccl_largest")),
      narrow_(device.context().function("nccl_narrow")),
      finish_(device.context().function("nccl_finish")),
      timeout_(device.tp_group().timeout()) {
  if (!open(library)) return;
  calls_.ncclGetVersion(&version_);
  if (version_ < nccl::kOldestVersion) fail("it is older than 2.17");
}

// NCCL keeps threads of its own, so the library stays loaded.
bool Nccl::open(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  found_ = handle != nullptr;
  if (!handle) return fail(dlerror()), false;
#define OCTAVO_FIND(name)                                                      \
  calls_.name = reinterpret_cast<decltype(calls_.name)>(dlsym(handle, #name)); \
  if (!calls_.name) return fail(library + " lacks " #name), false;
  OCTAVO_FIND(ncclGetVersion)
  OCTAVO_FIND(ncclGetErrorString)
  OCTAVO_FIND(ncclGetUniqueId)
  OCTAVO_FIND(ncclCommInitRankConfig)
  OCTAVO_FIND(ncclCommGetAsyncError)
  OCTAVO_FIND(ncclCommAbort)
  OCTAVO_FIND(ncclAllReduce)
#undef OCTAVO_FIND
  return true;
}

Nccl::~Nccl() {
  close();
  // After a fault the driver refuses, and the fault is what must be reported.
  try {
    if (sums_) device_.release(sums_);
  } catch (const std::exception&) {
  }
}

// Unlike ncclCommDestroy, this waits for no peer, and it ends a kernel that is stuck.
void Nccl::close() {
  if (comm_) calls_.ncclCommAbort(comm_);
  comm_ = nullptr;
}

std::string Nccl::name() const {
  if (version_ < nccl::kOldestVersion) return "NCCL";
  return "NCCL " + std::to_string(version_ / 10000) + "." + std::to_string(version_ / 100 % 100) + "." +
         std::to_string(version_ % 100);
}

void Nccl::fail(const std::string& reason) {
  if (failure_.empty()) failure_ = reason;
  // ncclCommAbort would wait for ever for the graphs to go. The failure is reported, and the process exits without it.
  if (!in_graphs_) close();
}

std::string Nccl::agree_on_failure() {
  ProcessGroup& tp_group = device_.tp_group();
  const std::vector<double> failed = tp_group.exchange(!failure_.empty());
  const size_t first = std::ranges::find(failed, 1) - failed.begin();
  return first == failed.size() ? "" : broadcast(tp_group, first, failure_);
}

void Nccl::connect(bool use_peer_memory) {
  // All ranks are on this machine, so NCCL need listen on no network. The operator's own settings come first.
  setenv("NCCL_SOCKET_IFNAME", "lo", false);
  setenv("NCCL_RAS_ENABLE", "0", false);
  if (!use_peer_memory) setenv("NCCL_P2P_DISABLE", "1", false);
  sums_ = static_cast<uint16_t*>(device_.allocate(kMaxSpans * (kPacketBytes + sizeof(float))));

  ProcessGroup& tp_group = device_.tp_group();
  nccl::UniqueId id{};
  if (tp_group.rank() == 0) settle(calls_.ncclGetUniqueId(&id), "ncclGetUniqueId");
  if (!agree_on_failure().empty()) return;
  broadcast(tp_group, 0, {id.bytes, sizeof id.bytes}).copy(id.bytes, sizeof id.bytes);
  nccl::Config config{.blocking = 0, .max_blocks = Exchange::kSideStreamBlocks};
  settle(calls_.ncclCommInitRankConfig(&comm_, tp_group.size(), id, tp_group.rank(), &config),
         "ncclCommInitRankConfig");
}

void Nccl::all_reduce_rms_norm(const AllReduceParams& params, int rows) {
  Context& context = device_.context();
  in_graphs_ |= context.is_capturing();
  const int spans = spans_of(params.width), slice_rows = kMaxSpans / spans, threads = reducing_threads(params.width);
  const auto reduce = [&](void* values, size_t count, int type, int operation) {
    if (is_open())
      settle(calls_.ncclAllReduce(values, values, count, type, operation, comm_, context.stream()), "ncclAllReduce");
  };
  for (int first = 0; first < rows && is_open(); first += slice_rows) {
    const NcclParams slice{from_row(params, first), reinterpret_cast<float*>(sums_ + kMaxSpans * kSpanColumns), sums_};
    const int count = std::min(slice_rows, rows - first);
    context.launch(largest_, count, threads, 0, slice);
    reduce(slice.largest, count * spans, nccl::kFloat32, nccl::kMax);
    context.launch(narrow_, count, threads, 0, slice);
    reduce(slice.halves, count * spans * kSpanColumns, nccl::kFloat16, nccl::kSum);
    context.launch(finish_, count, threads, 0, slice);
  }
}

void Nccl::wait() {
  await("an all-reduce", [this] {
    poll();
    return device_.context().is_idle();
  });
}

void Nccl::poll() {
  if (is_open()) settle(state(), "an all-reduce");
}

int Nccl::state() const {
  int state;
  const int result = calls_.ncclCommGetAsyncError(comm_, &state);
  return result == nccl::kSuccess ? state : result;
}

// A call that is in progress has not reached the stream yet, and nothing may be queued until it has.
void Nccl::settle(int result, const char* call) {
  if (result == nccl::kInProgress) await(call, [&] { return (result = state()) != nccl::kInProgress; });
  if (result != nccl::kSuccess) fail(std::string(call) + " failed: " + calls_.ncclGetErrorString(result));
}

void Nccl::await(const char* what, const std::function<bool()>& is_done) {
  using namespace std::chrono;
  const auto start = steady_clock::now();
  while (is_open() && !is_done()) {
    const auto waited = steady_clock::now() - start;
    if (device_.tp_group().abort_word()) fail("the ranks were told to stop");
    if (waited > timeout_) {
      fail(std::string(what) + " did not end in " + std::to_string(duration_cast<milliseconds>(timeout_).count()) +
           " ms");
    }
    // Short waits are being timed, or hold up a step. NCCL's own thread may need this core.
    waited > 20ms ? std::this_thread::sleep_for(200us) : std::this_thread::yield();
  }
}

}  // namespace octavo::cuda
