// Usage: measure-constants IMAGE full|small
// Measures what estimates of a step's time assume of a GPU, and prints each figure as a result of the GPU kit.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <vector>

#include "bench/gpu-kit/constants/kernels.h"
#include "test/emulator/clients/client.h"

namespace {

constexpr size_t kKib = 1024, kMib = kKib * kKib, kLineBytes = 4 * kLineWords;

void emit(const std::string& name, double value) {
  printf("@result [\"%s\", %.4g]\n", name.c_str(), value);
  fflush(stdout);
}

int attribute(CUdevice_attribute which) {
  int value;
  check(cuDeviceGetAttribute(&value, which, 0));
  return value;
}

CUdeviceptr allocate(size_t bytes) {
  CUdeviceptr memory;
  check(cuMemAlloc(&memory, bytes));
  check(cuMemsetD8(memory, 0, bytes));
  check(cuCtxSynchronize());
  return memory;
}

// A launch-only rehearsal runs no kernel, so there is nothing to check.
void require(bool holds, const char* what) {
  if (holds || getenv("OCTAVO_EMULATOR_LAUNCH_ONLY")) return;
  fprintf(stderr, "%s\n", what);
  exit(1);
}

class Meter {
 public:
  Meter(const char* image, bool small)
      : hops_(small ? 32 : 4096),
        rounds_(small ? 1 : 5),
        blocks_(small ? 2 : attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)),
        large_bytes_(small ? kMib : 1024 * kMib),
        link_bytes_(large_bytes_ / 16),
        cached_bytes_(small ? 64 * kKib : 8 * kMib),
        timing_(allocate(sizeof(Timing))),
        large_(allocate(large_bytes_)),
        probed_(allocate(link_bytes_)) {
    check(cuModuleLoadData(&module_, read_all(fopen(image, "rb")).c_str()));
    check(cuStreamCreate(&stream_, CU_STREAM_DEFAULT));
    for (CUevent* event : {&started_, &ended_}) check(cuEventCreate(event, CU_EVENT_DEFAULT));
  }

  // These come first, so that the clock has risen before any latency is taken.
  void rates() {
    const auto read = [&](size_t bytes, int passes) {
      return passes * bytes /
             seconds([&] { launch("read_all", 4 * blocks_, 256, timing_, passes, large_, bytes / 16); });
    };
    emit("DRAM bandwidth, GB/s", read(large_bytes_, 4 * rounds_) / 1e9);
    emit("Clock while reading DRAM, GHz", gigahertz());
    emit("L2 bandwidth, GB/s", read(2 * cached_bytes_, hops_ / 32) / 1e9);
    const int count = hops_ * rounds_ * rounds_ * rounds_;
    launch("chain_mma", blocks_, 128, timing_, count);
    emit("mma m16n8k16, cycles a scheduler", static_cast<double>(timing().cycles) / count / kIndependentMmas);
    emit("Clock under mma, GHz", gigahertz());
  }

  void memory_latencies() {
    emit("L1 latency, cycles", chase("chase_in_l1", probed_, 8 * kKib, [] {}).cycles / double(hops_));
    const auto warm = [&] { launch("read_all", blocks_, 256, timing_, 1, probed_, cached_bytes_ / 16); };
    const double hit = chase("chase", probed_, cached_bytes_, warm).cycles / double(hops_);
    const double miss = chase("chase", probed_, cached_bytes_, [&] { empty_l2(); }).cycles / double(hops_);
    emit("L2 latency, cycles", hit);
    emit("DRAM latency, cycles", miss);
    prefetch((hit + miss) / 2);
  }

  void instruction_latencies() {
    for (const auto& [name, kernel] : {std::pair{"Shared load", "chain_shared"},
                                       {"Shuffle", "chain_shuffle"},
                                       {"redux", "chain_redux"},
                                       {"FMA", "chain_fma"}}) {
      for (int round = 0; round < 2; round++) launch(kernel, 1, 32, timing_, hops_);
      emit(std::string(name) + " latency, cycles", timing().cycles / double(hops_));
    }
    launch("chain_fenced_atomic", 1, 1, timing_, hops_, allocate(2 * kLineBytes));
    require(timing().value == hops_ - 1u, "the atomics did not count up");
    emit("Fence, atomic, fence, microseconds", timing().nanoseconds / 1e3 / hops_);
  }

  void launch_gaps() {
    emit("Gap between a graph's kernels, microseconds", launch_gap(false));
    if (attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) < 9) return;
    emit("The same with dependent launch, microseconds", launch_gap(true));
  }

  void links() {
    void* host;
    check(cuMemHostAlloc(&host, link_bytes_, CU_MEMHOSTALLOC_DEVICEMAP));
    link("host memory", reinterpret_cast<CUdeviceptr>(host));
    int gpus;
    check(cuDeviceGetCount(&gpus));
    // The nearest peer, and the one that is likeliest to lie behind another switch.
    if (gpus > 1) peer_link(1);
    if (gpus > 2) peer_link(gpus - 1);
  }

 private:
  CUfunction function(const char* name) const {
    CUfunction found;
    check(cuModuleGetFunction(&found, module_, name));
    return found;
  }

  template <typename... Arguments>
  void launch(const char* name, int blocks, int threads, Arguments... arguments) const {
    void* pointers[] = {&arguments...};
    check(cuLaunchKernel(function(name), blocks, 1, 1, threads, 1, 1, 0, stream_, pointers, nullptr));
  }

  Timing timing() const {
    Timing last;
    check(cuMemcpyDtoH(&last, timing_, sizeof last));
    return last;
  }

  double gigahertz() const { return timing().cycles / std::max<double>(timing().nanoseconds, 1); }

  // The best of several rounds.
  double seconds(const std::function<void()>& work) const {
    float best = INFINITY;
    for (int round = 0; round < rounds_; round++) {
      check(cuEventRecord(started_, stream_));
      work();
      check(cuEventRecord(ended_, stream_));
      check(cuEventSynchronize(ended_));
      float milliseconds;
      check(cuEventElapsedTime(&milliseconds, started_, ended_));
      best = std::min(best, milliseconds);
    }
    return best / 1e3;
  }

  void empty_l2() const { launch("read_all", 4 * blocks_, 256, timing_, 1, large_, large_bytes_ / 16); }

  Timing chase(const char* kernel, CUdeviceptr words, size_t bytes, const std::function<void()>& prepare) const {
    const uint32_t lines = bytes / kLineBytes;
    launch("link_lines", (lines + 255) / 256, 256, words, lines);
    prepare();
    launch(kernel, 1, 1, timing_, hops_, words);
    uint32_t line = 0;
    for (int hop = 0; hop < hops_; hop++) line = next_line(line, lines);
    require(timing().value == line * kLineWords, "a chase ended on the wrong line");
    return timing();
  }

  // A sector has been brought if its load takes fewer cycles than `between` a hit and a miss.
  void prefetch(double between) const {
    const int places = hops_ / 16;
    int brought = 0;
    check(cuMemsetD8(probed_, 0, link_bytes_));
    for (int offset = 0; offset < 288; offset += 32) {
      empty_l2();
      launch("load_after_prefetch", 1, 1, timing_, places, probed_, offset);
      const double cycles = timing().cycles / double(places);
      emit("Load at " + std::to_string(offset) + " bytes past an L2 prefetch, cycles", cycles);
      if (cycles < between) brought += 32;
    }
    emit("Bytes that one L2 prefetch brings", brought);
  }

  double launch_gap(bool dependent) const {
    const uint32_t nodes = hops_ / 4;
    CUdeviceptr counter = allocate(sizeof(uint32_t));
    void* pointers[] = {&counter};
    CUlaunchAttribute early{};
    early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    early.value.programmaticStreamSerializationAllowed = 1;
    const CUlaunchConfig config{unsigned(blocks_), 1, 1, 256, 1, 1, 0, stream_, &early, dependent};
    const CUfunction kernel = function("count_launch");
    check(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    for (uint32_t node = 0; node < nodes; node++) check(cuLaunchKernelEx(&config, kernel, pointers, nullptr));
    CUgraph graph;
    CUgraphExec executable;
    check(cuStreamEndCapture(stream_, &graph));
    check(cuGraphInstantiateWithFlags(&executable, graph, 0));
    const double taken = seconds([&] { check(cuGraphLaunch(executable, stream_)); });
    uint32_t launches;
    check(cuMemcpyDtoH(&launches, counter, sizeof launches));
    require(launches == nodes * rounds_, "a graph left launches out");
    return 1e6 * taken / nodes;
  }

  void link(const std::string& place, CUdeviceptr far) const {
    const auto rate = [&](const std::string& what, const std::function<void()>& work) {
      emit(what + " " + place + ", GB/s", link_bytes_ / seconds(work) / 1e9);
    };
    rate("Copy to", [&] { check(cuMemcpyAsync(far, probed_, link_bytes_, stream_)); });
    rate("Copy from", [&] { check(cuMemcpyAsync(probed_, far, link_bytes_, stream_)); });
    rate("Stores to", [&] { launch("write_all", blocks_, 256, far, link_bytes_ / 16); });
    rate("Loads from", [&] { launch("read_all", blocks_, 256, timing_, 1, far, link_bytes_ / 16); });
    const Timing trips = chase("chase", far, cached_bytes_, [&] { empty_l2(); });
    emit("Round trip to " + place + ", microseconds", trips.nanoseconds / 1e3 / hops_);
  }

  void peer_link(int peer) const {
    int allowed;
    check(cuDeviceCanAccessPeer(&allowed, 0, peer));
    if (!allowed) return;
    CUcontext own, other;
    check(cuCtxGetCurrent(&own));
    open_device(peer);
    check(cuCtxGetCurrent(&other));
    const CUdeviceptr far = allocate(link_bytes_);
    check(cuCtxSetCurrent(own));
    check(cuCtxEnablePeerAccess(other, 0));
    link("GPU " + std::to_string(peer), far);
  }

  const int hops_, rounds_, blocks_;
  const size_t large_bytes_, link_bytes_, cached_bytes_;
  const CUdeviceptr timing_, large_, probed_;
  CUmodule module_;
  CUstream stream_;
  CUevent started_, ended_;
};

}  // namespace

int main(int count, char** words) {
  if (count != 3) return 2;
  open_device(0);
  Meter meter(words[1], strcmp(words[2], "small") == 0);
  meter.rates();
  meter.memory_latencies();
  meter.instruction_latencies();
  meter.launch_gaps();
  meter.links();
}
