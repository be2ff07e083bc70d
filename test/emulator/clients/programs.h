// Functions of three random words, which nvcc compiles for the virtual GPU and the host's compiler for the host. The
// narrow floats are NVIDIA's own headers on both sides: instructions on one, and their software versions on the other.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define BOTH __device__ inline
#define CALLED __device__ __noinline__
#define TABLE __constant__
#else
#define BOTH inline
#define CALLED inline
#define TABLE const
#endif

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;

template <class To, class From>
BOTH To as(From value) {
  To result{};
  memcpy(static_cast<void*>(&result), &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return result;
}

// NaNs differ in their other bits from one machine to another.
BOTH u64 bits(double value) { return value != value ? 1 : as<u64>(value); }
BOTH u64 bits(__half2 pair) { return bits(__low2float(pair)) ^ bits(__high2float(pair)) >> 29; }
BOTH float modest(u64 word) { return float(int32_t(word)) * 0x1p-24f; }

TABLE int16_t kTable[8] = {-3, 1, 4, -1, 5, 9, -2, 6};

struct Pair {
  u64 sum;
  u8 bytes[6];
};

CALLED Pair walk(const u32* values, u32 count) {
  Pair pair{};
  for (u32 i = 0; i < count; ++i) {
    if (values[i] % 7 == 0) continue;
    if (values[i] % 31 == 0) return pair;
    pair.sum += values[i];
    pair.bytes[i % 6] = u8(values[i]);
  }
  return pair;
}

BOTH u64 stack_and_calls(u64 a, u64 b, u64 c) {
  u32 values[16];
  for (u32 i = 0; i < 16; ++i) values[i] = u32(a >> i) ^ u32(b) * i;
  const Pair first = walk(values, c % 17), second = walk(values + c % 5, 3);
  return first.sum + second.sum * first.bytes[b % 6] + kTable[a % 8];
}

BOTH u64 diverging_loops(u64 a, u64 b, u64 c) {
  for (u32 i = 0; i < b % 13; ++i) {
    for (u32 j = 0; j < (a & 7); ++j) {
      if ((c >> j & 3) == 0) break;
      c = c * 5 + j;
    }
    switch (c % 9) {
      case 0:
        a += 77;
        break;
      case 1:
        a ^= c;
        [[fallthrough]];
      case 2:
        a >>= 1;
        break;
      case 3:
        return a;
      case 4:
        continue;
      case 5:
        a *= 3;
        break;
      case 6:
        a -= b;
        break;
      default:
        a = ~a;
    }
    c += a;
  }
  return a ^ c;
}

#define FOR_EACH_PROGRAM(X)                                                                                           \
  X(stack, stack_and_calls(a, b, c))                                                                                  \
  X(loops, diverging_loops(a, b, c))                                                                                  \
  X(wide_arithmetic, a* b + (c - a) + a / (b | 1) + u64(int64_t(a) % int64_t((c >> 9) + 1)))                          \
  X(word_arithmetic, u32(a) / (u32(b) | 1) + u32(int32_t(a) % int32_t((u32(c) >> 7) + 1)) + u32(b) % 1000)            \
  X(products, u64(int64_t(int32_t(a)) * int32_t(b)) + u64(u32(a)) * u32(c) + u64((unsigned __int128)a * b >> 64))     \
  X(carries, u64((((unsigned __int128)a << 64 | b) + ((unsigned __int128)c << 64 | a) - c) >> 33))                    \
  X(shifts, (a << b % 64) ^ u64(int64_t(a) >> c % 64) ^ (u32(a) >> b % 32 | u32(a) << (32 - b % 32) % 32))            \
  X(narrow_integers,                                                                                                  \
    u64(int16_t(a) / (int8_t(b) | 1) + (u16(a) >> 3) + (int16_t(b) < int16_t(c)) + u8(a) * int8_t(c)))                \
  X(fields, (a >> 13 & 0x3f) + u64(int32_t(u32(b) << 5) >> 20) + ((c & ~0xff0u) | (a << 4 & 0xff0)))                  \
  X(extremes, (int32_t(a) < int32_t(b) ? u32(a) : u32(b)) + (a > c ? a : c) + u64(llabs(int32_t(c))))                 \
  X(float_arithmetic, bits(fmaf(as<float>(a), as<float>(b), as<float>(c)) / sqrtf(fabsf(as<float>(a >> 32)))))        \
  X(double_arithmetic, bits(fma(as<double>(a), as<double>(b), double(modest(c))) / sqrt(fabs(as<double>(c)))))        \
  X(float_comparisons, u64((as<float>(a) < as<float>(b)) + 2 * !(as<float>(a) >= as<float>(c)) +                      \
                           4 * (as<float>(b) != as<float>(c)) + 8 * (as<double>(a) <= as<double>(c))))                \
  X(roundings, bits(rintf(modest(a)) + floorf(modest(b)) - ceilf(modest(c)) + truncf(modest(a >> 32))))               \
  X(to_floats, bits(float(a)) ^ bits(float(int32_t(b))) >> 1 ^ bits(double(int64_t(c))) ^ bits(float(as<double>(a)))) \
  X(to_integers, u64(int32_t(modest(a))) + u64(int64_t(modest(b) * 0x1p40f)) + u32(fabsf(modest(c))))                 \
  X(to_halves, bits(__floats2half2_rn(as<float>(a), modest(b))) + bits(__half2float(__float2half_rz(modest(c)))))     \
  X(directed_halves, bits(__halves2half2(__float2half_ru(as<float>(a)), __float2half_rd(as<float>(b)))))              \
  X(half_arithmetic, bits(__hmul2_rn(__hsub2_rn(as<__half2>(a), as<__half2>(b)), __hneg2(as<__half2>(c)))))           \
  X(half_comparisons, u64(__hlt(as<__half>(a), as<__half>(b))) + 2 * __hgeu(as<__half>(a), as<__half>(c)) +           \
                          bits(__hmax2(as<__half2>(a), as<__half2>(b))))                                              \
  X(bfloats, bits(__bfloat162float(__hmul_rn(__float2bfloat16_rn(as<float>(a)), __float2bfloat16_rz(modest(b))))))    \
  X(eight_bit_floats,                                                                                                 \
    bits(float(__nv_fp8_e4m3(modest(a) * 5))) + bits(float(as<__nv_fp8_e4m3>(b))) + __nv_fp8_e5m2(modest(c)).__x)

#define DEFINE_PROGRAM(name, expression) \
  BOTH u64 name(u64 a, [[maybe_unused]] u64 b, [[maybe_unused]] u64 c) { return expression; }
FOR_EACH_PROGRAM(DEFINE_PROGRAM)
