// Kernels that each measure one constant of a GPU. A latency is the cycles of a chain of dependent operations in one
// warp, and a rate comes from a grid that fills the GPU. Every result is stored, so that no work can be left out.
#include "kernels.h"

namespace {

constexpr unsigned kAllLanes = ~0u;

__device__ uint64_t nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// Times `count` rounds of `value = link(value)`.
template <typename Link>
__device__ void time_chain(Timing* timing, int count, uint32_t value, const Link& link) {
  const uint64_t started = nanoseconds();
  const long long first = clock64();
#pragma unroll 32
  for (int i = 0; i < count; i++) value = link(value);
  // The store waits for the last link, and the clock follows it.
  if (threadIdx.x == 0 && blockIdx.x == 0) {
    *static_cast<volatile uint64_t*>(&timing->value) = value;
    timing->cycles = clock64() - first;
    timing->nanoseconds = nanoseconds() - started;
  }
}

__device__ uint32_t load_past_l1(const uint32_t* from) {
  uint32_t word;
  asm volatile("ld.global.cg.u32 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
  return word;
}

}  // namespace

extern "C" __global__ void link_lines(uint32_t* words, uint32_t lines) {
  const uint32_t line = blockIdx.x * blockDim.x + threadIdx.x;
  if (line < lines) words[line * kLineWords] = next_line(line, lines) * kLineWords;
}

// A first round of the lines brings them into the L1 cache, which does not outlast a launch.
extern "C" __global__ void chase_in_l1(Timing* timing, int count, const uint32_t* words) {
  const auto link = [&](uint32_t at) { return __ldca(words + at); };
  uint32_t start = 0;
  do start = link(start);
  while (start != 0);
  time_chain(timing, count, start, link);
}

extern "C" __global__ void chase(Timing* timing, int count, const uint32_t* words) {
  time_chain(timing, count, 0, [&](uint32_t at) { return load_past_l1(words + at); });
}

extern "C" __global__ void chain_shared(Timing* timing, int count) {
  __shared__ uint32_t addresses[32];
  const auto address_of = [&](int index) { return static_cast<uint32_t>(__cvta_generic_to_shared(addresses + index)); };
  addresses[threadIdx.x] = address_of((threadIdx.x + 1) % 32);
  __syncwarp();
  time_chain(timing, count, address_of(threadIdx.x), [](uint32_t at) {
    asm volatile("ld.volatile.shared.u32 %0, [%0];" : "+r"(at));
    return at;
  });
}

extern "C" __global__ void chain_shuffle(Timing* timing, int count) {
  time_chain(timing, count, threadIdx.x, [](uint32_t value) { return __shfl_xor_sync(kAllLanes, value, 1); });
}

extern "C" __global__ void chain_redux(Timing* timing, int count) {
  time_chain(timing, count, threadIdx.x, [](uint32_t value) { return __reduce_add_sync(kAllLanes, value); });
}

extern "C" __global__ void chain_fma(Timing* timing, int count) {
  const float factor = 1.0f / count;
  time_chain(timing, count, threadIdx.x,
             [&](uint32_t value) { return __float_as_uint(fmaf(__uint_as_float(value), factor, 1)); });
}

// What the last block of a split-K launch pays to learn that it is the last.
extern "C" __global__ void chain_fenced_atomic(Timing* timing, int count, uint32_t* words) {
  time_chain(timing, count, 0, [&](uint32_t value) {
    words[kLineWords] = value;
    __threadfence();
    value = atomicAdd(words, 1);
    __threadfence();
    return value;
  });
}

// A warp for each scheduler, with enough independent sums to keep its tensor core busy.
extern "C" __global__ void chain_mma(Timing* timing, int count) {
  float sums[kIndependentMmas][4] = {};
  const uint32_t halves = 0x2c002400 + threadIdx.x * 0x00030005;
  time_chain(timing, count, 0, [&](uint32_t) {
#pragma unroll
    for (float (&sum)[4] : sums) {
      asm volatile(
          "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %4, %4, %4}, {%4, %4}, "
          "{%0, %1, %2, %3};"
          : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
          : "r"(halves));
    }
    return __float_as_uint(sums[0][0]);
  });
  float total = 0;
  for (const float (&sum)[4] : sums) total += sum[0] + sum[1] + sum[2] + sum[3];
  if (total < 0) timing->value = 0;
}

// Block 0 also reads the clocks, for the rate that the GPU keeps while its memory is busy.
extern "C" __global__ void read_all(Timing* timing, int passes, const uint4* data, size_t count) {
  const size_t stride = size_t{gridDim.x} * blockDim.x;
  time_chain(timing, 1, 0, [&](uint32_t bits) {
    for (int pass = 0; pass < passes; pass++) {
#pragma unroll 8
      for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) {
        uint4 words;
        asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                     : "l"(data + i));
        bits ^= words.x ^ words.y ^ words.z ^ words.w;
      }
    }
    if (bits == kAllLanes) timing->value = bits;
    return bits;
  });
}

extern "C" __global__ void write_all(uint4* data, size_t count) {
  const size_t stride = size_t{gridDim.x} * blockDim.x;
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) data[i] = {};
}

// Prefetches the first byte of `count` places in zeroed memory, waits, and then times a load at `offset` from each.
extern "C" __global__ void load_after_prefetch(Timing* timing, int count, const uint32_t* words, int offset) {
  for (int place = 0; place < count; place++) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(words + place * kPrefetchStrideWords));
    __nanosleep(200);
  }
  __nanosleep(20'000);
  time_chain(timing, count, offset / 4,
             [&](uint32_t at) { return at + kPrefetchStrideWords + load_past_l1(words + at); });
}

// Each launch needs the one before it, as a step's kernels do. Without dependent launch the two controls do nothing.
extern "C" __global__ void count_launch(uint32_t* launches) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  if (threadIdx.x == 0 && blockIdx.x == 0) atomicAdd(launches, 1);
}
