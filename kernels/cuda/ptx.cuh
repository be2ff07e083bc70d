// One named wrapper for each PTX instruction that the kernels use. Two float16 values travel as a `Half2`.
#pragma once

#include <cstdint>

#define OCTAVO_DEVICE __device__ __forceinline__

namespace octavo::cuda {

// The first value is in the low 16 bits.
using Half2 = uint32_t;

constexpr int kWarpSize = 32;
constexpr unsigned kAllLanes = 0xffffffffu;

// Under dependent launch a kernel starts while the one before it still runs. Until it has called this, a thread may
// read only weights, and write nothing. For the same reason only weights may be read with __ldg.
OCTAVO_DEVICE void await_previous_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

OCTAVO_DEVICE Half2 pack_halves(float low, float high) {
  Half2 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

OCTAVO_DEVICE uint16_t narrow_half(float value) {
  uint16_t half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
}

OCTAVO_DEVICE float widen_half(uint16_t half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

OCTAVO_DEVICE float2 widen_halves(Half2 pair) {
  uint16_t low, high;
  asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(pair));
  return {widen_half(low), widen_half(high)};
}

OCTAVO_DEVICE float low_half(Half2 pair) { return widen_halves(pair).x; }
OCTAVO_DEVICE float high_half(Half2 pair) { return widen_halves(pair).y; }

OCTAVO_DEVICE float min_or_nan(float a, float b) {
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

template <int kBits>
OCTAVO_DEVICE uint32_t rotate_left(uint32_t word) {
  uint32_t rotated;
  asm("shf.l.wrap.b32 %0, %1, %1, %2;" : "=r"(rotated) : "r"(word), "n"(kBits));
  return rotated;
}

OCTAVO_DEVICE Half2 add_halves(Half2 a, Half2 b) {
  Half2 sum;
  asm("add.rn.f16x2 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
  return sum;
}

OCTAVO_DEVICE Half2 multiply_halves(Half2 a, Half2 b) {
  Half2 product;
  asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
  return product;
}

OCTAVO_DEVICE Half2 fma_halves(Half2 a, Half2 b, Half2 c) {
  Half2 result;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

// Any function of three bits, given as its value for a = 0xf0, b = 0xcc, c = 0xaa.
template <int kTable>
OCTAVO_DEVICE uint32_t lop3(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, %4;" : "=r"(result) : "r"(a), "r"(b), "r"(c), "n"(kTable));
  return result;
}

// (bits & mask) | rest
OCTAVO_DEVICE uint32_t and_or(uint32_t bits, uint32_t mask, uint32_t rest) {
  return lop3<(0xf0 & 0xcc) | 0xaa>(bits, mask, rest);
}

// Each nibble of `selector` picks one of the eight bytes; with its top bit set, that byte's sign fills the result's
// byte.
OCTAVO_DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}

// c[16 x 8] += a[16 x 16] b[16 x 8]. With g = lane / 4 and t = lane % 4, a lane holds
//   a0: (g, 2t..), a1: (g + 8, 2t..), a2: (g, 2t + 8..), a3: (g + 8, 2t + 8..)
//   b0: (2t.., g), b1: (2t + 8.., g)
//   c: (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)
OCTAVO_DEVICE void mma(float (&c)[4], Half2 a0, Half2 a1, Half2 a2, Half2 a3, Half2 b0, Half2 b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

OCTAVO_DEVICE void mma(float (&c)[4], const Half2 (&a)[4], Half2 b0, Half2 b1) {
  mma(c, a[0], a[1], a[2], a[3], b0, b1);
}

// Two values rounded to bfloat16, the first in the low half.
OCTAVO_DEVICE uint32_t pack_bf16(float first, float second) {
  uint32_t bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(second), "f"(first));
  return bits;
}

// c[16 x 8] += a[16 x 16] b[16 x 8] in bfloat16.
OCTAVO_DEVICE void mma_bf16(float (&c)[4], uint4 a, uint32_t b0, uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

// A barrier of a block's first kThreads threads.
template <int kThreads>
OCTAVO_DEVICE void sync_first_threads() {
  asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory");
}

OCTAVO_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

OCTAVO_DEVICE uint8_t* shared_pointer(uint32_t address) {
  return static_cast<uint8_t*>(__cvta_shared_to_generic(address));
}

// Hides where a value came from, so that the compiler keeps it rather than recomputing it in every iteration.
OCTAVO_DEVICE void pin_in_register(uint32_t& value) { asm volatile("" : "+r"(value)); }

template <typename T>
OCTAVO_DEVICE void pin_in_register(const T*& pointer) {
  asm volatile("" : "+l"(pointer));
}

// For a pointer whose origin the compiler cannot see.
template <typename T>
OCTAVO_DEVICE T* in_global(T* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// Lane 8j + r gives the shared address of row r of the 8 x 8 matrix j, and every lane gets (g, 2t..) of each matrix.
OCTAVO_DEVICE void load_matrices(Half2 (&m)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(address)
               : "memory");
}

OCTAVO_DEVICE void load_matrices(Half2 (&m)[2], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(m[0]), "=r"(m[1])
               : "r"(address)
               : "memory");
}

// The same, but every lane gets (2t.., g).
OCTAVO_DEVICE void load_matrices_transposed(Half2 (&m)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(address)
               : "memory");
}

// Transposes an 8 x 8 matrix of which each lane holds (g, 2t..).
OCTAVO_DEVICE Half2 transpose_matrix(Half2 pair) {
  Half2 result;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(pair));
  return result;
}

// Starts a copy of 16 aligned bytes from global to shared memory, bypassing the L1 cache.
OCTAVO_DEVICE void copy_async(uint32_t to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

// The same if `wanted`; otherwise it reads nothing and writes zeros.
OCTAVO_DEVICE void copy_async_or_zero(uint32_t to, const void* from, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(wanted ? 16 : 0) : "memory");
}

// The same for 8 bytes.
OCTAVO_DEVICE void copy_async_pair_or_zero(uint32_t to, const void* from, bool wanted) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(to), "l"(from), "r"(wanted ? 8 : 0) : "memory");
}

// The same for 4 bytes.
OCTAVO_DEVICE void copy_async_word_or_zero(uint32_t to, const void* from, bool wanted) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from), "r"(wanted ? 4 : 0) : "memory");
}

// Copies the 16 bytes at kOffset.
template <int kOffset>
OCTAVO_DEVICE void copy_async_at(uint32_t to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0+%2], [%1+%2], 16;" ::"r"(to), "l"(from), "n"(kOffset) : "memory");
}

// Copies the 16 bytes at kOffset if that is less than `size`.
template <int kOffset>
OCTAVO_DEVICE void copy_async_within(uint32_t to, const void* from, int size) {
  asm volatile(
      "{ .reg .pred within; setp.gt.s32 within, %2, %3; @within cp.async.cg.shared.global [%0+%3], [%1+%3], 16; }" ::
          "r"(to),
      "l"(from), "r"(size), "n"(kOffset)
      : "memory");
}

constexpr int kCacheLineBytes = 128;

// Starts a line of global memory on its way into the L2 cache.
OCTAVO_DEVICE void prefetch_line(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// Closes this thread's group of copies. An empty group counts.
OCTAVO_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all but this thread's newest kPending groups. Other threads need a barrier after it to see the data.
template <int kPending>
OCTAVO_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Reductions over kLanes lanes that lie kStride apart; all of them get the same bits. <4> covers a fragment's row, and
// <8, 4> its column. Every lane of `mask` must make the call.
template <int kLanes = kWarpSize, int kStride = 1>
OCTAVO_DEVICE float warp_sum(float value, unsigned mask = kAllLanes) {
#pragma unroll
  for (int step = kLanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(mask, value, step * kStride);
  return value;
}

// The sum over this lane and those before it.
OCTAVO_DEVICE int inclusive_scan(int value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int earlier = __shfl_up_sync(kAllLanes, value, distance);
    if (threadIdx.x % kWarpSize >= distance) value += earlier;
  }
  return value;
}

// Ignores NaN.
template <int kLanes = kWarpSize, int kStride = 1>
OCTAVO_DEVICE float warp_max(float value, unsigned mask = kAllLanes) {
#pragma unroll
  for (int step = kLanes / 2; step > 0; step /= 2) value = fmaxf(value, __shfl_xor_sync(mask, value, step * kStride));
  return value;
}

}  // namespace octavo::cuda
