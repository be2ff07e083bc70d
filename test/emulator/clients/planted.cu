// Kernels with one small bug each, which `bug` switches on, and valid ones that a careless check would reject.
#include <cassert>

#define KERNEL(name) extern "C" __global__ void name(int* out, int bug)

__device__ void copy_async(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(unsigned(__cvta_generic_to_shared(to))), "l"(from)
               : "memory");
  asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int kPending>
__device__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

KERNEL(global_overrun) { out[threadIdx.x + bug] = 1; }

KERNEL(global_misaligned) { reinterpret_cast<int2*>(out + bug)[threadIdx.x / 4] = {1, 2}; }

KERNEL(null_pointer) { reinterpret_cast<int*>(size_t(out) * (1 - bug))[threadIdx.x] = 1; }

KERNEL(shared_overrun) {
  __shared__ int tile[64];
  tile[threadIdx.x + bug] = 1;
  out[threadIdx.x] = tile[threadIdx.x];
}

KERNEL(local_overrun) {
  int values[32];
  for (int i = 0; i < 32; ++i) values[i] = out[i];
  out[threadIdx.x] = values[threadIdx.x % 32 + bug];
}

KERNEL(unknown_instruction) {
  if (bug) asm volatile("vadd4.u32.u32.u32 %0, %0, %0, %0;" : "+r"(out[0]));
}

KERNEL(failed_assertion) { assert(!bug); }

// Each block writes a word, and the last to arrive reads them all.
__device__ void hand_over(int* out, bool barrier, bool release, bool acquire) {
  if (threadIdx.x == 32) out[1 + blockIdx.x] = blockIdx.x;
  if (barrier) __syncthreads();
  bool last = false;
  if (threadIdx.x == 0) {
    if (release) __threadfence();
    last = atomicAdd(out, 1) == gridDim.x - 1;
    if (acquire) __threadfence();
  }
  if (__syncthreads_or(last) && threadIdx.x < gridDim.x) out[32 + threadIdx.x] = __ldcg(out + 1 + threadIdx.x);
}

KERNEL(release_before_barrier) { hand_over(out, !bug, true, true); }
KERNEL(missing_fence) { hand_over(out, true, !bug, true); }
KERNEL(missing_acquire_fence) { hand_over(out, true, true, !bug); }

KERNEL(relaxed_flag) {
  if (threadIdx.x > 0 || blockIdx.x > 1) return;
  if (blockIdx.x == 0) {
    out[1] = 7;
    asm volatile("st.release.gpu.global.u32 [%0], 1;" ::"l"(out) : "memory");
    return;
  }
  for (int flag = 0; !flag; __nanosleep(10)) {
    if (bug) asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(flag) : "l"(out) : "memory");
    if (!bug) asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(flag) : "l"(out) : "memory");
  }
  out[2] = out[1];
}

KERNEL(read_after_write) {
  __shared__ int tile[64];
  tile[threadIdx.x] = 0;
  __syncthreads();
  tile[threadIdx.x] = threadIdx.x;
  if (!bug) __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x ^ 32];
}

KERNEL(write_after_read) {
  __shared__ int tile[64];
#pragma unroll 1
  for (int round = 0; round < 2; ++round) {
    tile[threadIdx.x] = round;
    __syncthreads();
    out[threadIdx.x] += tile[threadIdx.x ^ 32];
    if (!bug) __syncthreads();
  }
}

// More barriers than the race check's clock can count.
KERNEL(race_after_many_barriers) {
  __shared__ int tile[64];
  tile[threadIdx.x] = 1;
  for (int i = 0; i < 600'000; ++i) __syncwarp();
  __syncthreads();
  const int seen = tile[threadIdx.x ^ 32];
  if (!bug) __syncthreads();
  tile[threadIdx.x] = seen + 1;
  out[threadIdx.x] = seen;
}

// Writing one value from every thread is harmless.
KERNEL(write_after_write) {
  __shared__ int winner;
  winner = threadIdx.x * bug;
  __syncthreads();
  out[threadIdx.x] = winner;
}

KERNEL(missing_syncwarp) {
  __shared__ int tile[64];
  tile[threadIdx.x] = threadIdx.x;
  if (!bug) __syncwarp();
  out[threadIdx.x] = tile[threadIdx.x ^ 1];
}

KERNEL(overwritten_broadcast) {
  __shared__ int tile[64];
  tile[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x | 31];
  if (!bug) __syncwarp();
  tile[threadIdx.x] = -1;
  __syncthreads();
  out[threadIdx.x] += tile[0];
}

KERNEL(narrow_syncwarp) {
  __shared__ int tile[64];
  tile[threadIdx.x] = threadIdx.x;
  __syncwarp(0xffffu << (threadIdx.x & 16));
  out[threadIdx.x] = tile[threadIdx.x ^ (bug ? 16 : 8)];
}

// Different bytes of one word do not race.
KERNEL(neighbouring_bytes) {
  __shared__ int words[16];
  volatile int own = threadIdx.x % 32 * 2 + threadIdx.x / 32;
  if (threadIdx.x < 16) words[threadIdx.x] = 0;
  __syncthreads();
  char* bytes = reinterpret_cast<char*>(words);
  bytes[own] = threadIdx.x;
  out[threadIdx.x] = bytes[own ^ bug];
}

KERNEL(named_barrier) {
  __shared__ int tile[64];
  tile[threadIdx.x] = 0;
  __syncthreads();
  if (threadIdx.x < 32) {
    tile[threadIdx.x] = 1;
    asm volatile("bar.arrive 1, 64;" ::: "memory");
    tile[threadIdx.x + 32] = 2;
  } else {
    asm volatile("bar.sync 1, 64;" ::: "memory");
    out[threadIdx.x] = tile[threadIdx.x - 32 * !bug];
  }
}

KERNEL(atomic_beside_read) {
  __shared__ int count;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  atomicAdd(&count, out[threadIdx.x] + 1);
  if (!bug) __syncthreads();
  out[threadIdx.x] = count;
}

KERNEL(copy_not_awaited) {
  __shared__ int4 stages[2][64];
  copy_async(&stages[0][threadIdx.x], out);
  copy_async(&stages[1][threadIdx.x], out);
  wait_for_copies<1>();
  __syncthreads();
  out[threadIdx.x] = stages[bug][threadIdx.x ^ 32].x;
}

KERNEL(copy_awaited_late) {
  __shared__ int4 stage[64];
  copy_async(&stage[threadIdx.x], out);
  if (bug) __syncthreads();
  wait_for_copies<0>();
  if (bug)
    __syncwarp();
  else
    __syncthreads();
  out[threadIdx.x] = stage[threadIdx.x ^ 32].x;
}

KERNEL(unwritten_shared) {
  __shared__ int tile[64];
  if (threadIdx.x < 64 - bug) tile[threadIdx.x] = 1;
  __syncthreads();
  out[threadIdx.x] = tile[63 - threadIdx.x];
}

extern "C" __global__ void unwritten_global(int* out, int bug, int* fresh) {
  if (threadIdx.x < 64 - bug) fresh[threadIdx.x] = 1;
  __syncthreads();
  out[threadIdx.x] = fresh[63 - threadIdx.x];
}

KERNEL(barrier_for_some_warps) {
  if (threadIdx.x < 64 - 32 * bug) __syncthreads();
  out[threadIdx.x] = 1;
}

KERNEL(barrier_for_some_lanes) {
  if (threadIdx.x < 64 - bug) __syncthreads();
  out[threadIdx.x] = 1;
}

// Threads that have returned are not waited for.
KERNEL(barrier_never_filled) {
  if (threadIdx.x >= 40) return;
  __syncthreads();
  asm volatile("bar.sync 1, %0;" ::"r"(64 + 32 * bug));
  out[threadIdx.x] = 1;
}

KERNEL(shuffle_for_some_lanes) {
  int value = threadIdx.x;
  if (threadIdx.x % 32 < 16) value = __shfl_xor_sync(bug ? ~0u : 0xffff, value, 1);
  out[threadIdx.x] = value;
}

KERNEL(shuffle_outside_mask) { out[threadIdx.x] = __shfl_sync(~0u >> bug, threadIdx.x, 0); }

KERNEL(mma_for_some_lanes) {
  if (threadIdx.x % 32 < bug) return;
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%0, %1}, {%0}, {%0, %1};"
               : "+r"(out[threadIdx.x]), "+r"(bug));
}

// Each block or warp notes its place in line.
KERNEL(take_tickets) {
  if (threadIdx.x % 32 == 0) out[1 + (blockIdx.x * blockDim.x + threadIdx.x) / 32] = atomicAdd(out, 1);
}

// It ends only if all of its blocks are resident at once.
KERNEL(grid_barrier) {
  if (threadIdx.x == 0) {
    atomicAdd(out, 1);
    while (*static_cast<volatile int*>(out) < gridDim.x) __nanosleep(100);
  }
  __syncthreads();
}

KERNEL(lane_awaits_lane) {
  volatile int* flags = out;
  while (threadIdx.x > 0 && !flags[threadIdx.x - 1]) continue;
  flags[threadIdx.x] = 1;
}

// For the counters: `stride` is in words.
extern "C" __global__ void strided(int* out, int stride, const int4* wide) {
  __shared__ int tile[32 * 32];
  const int4 four = wide[threadIdx.x % 16];
  tile[threadIdx.x * stride] = out[threadIdx.x * stride] + four.x + four.y + four.z + four.w;
  __syncwarp();
  out[threadIdx.x * stride] = tile[(threadIdx.x ^ 1) * stride];
}

extern "C" __global__ void copy_word(int* to, const volatile int* from) { *to = *from; }

extern "C" __global__ void await_word(const volatile int* flag) {
  while (!*flag) __nanosleep(100);
}
