// Each quantized type's block as GGUF holds it. dequantize.cc says, value by value, what the fields mean.
// `d`, `m` and `dmin` are float16. Blocks lie end to end in a file, so they may be at any address: copy before use.
#pragma once

#include "kernels/quant/types.h"

namespace octavo {

template <TensorType>
struct Block;

// clang-format off
template <> struct Block<TensorType::F32>     { float value; };
template <> struct Block<TensorType::F16>     { uint16_t value; };
template <> struct Block<TensorType::BF16>    { uint16_t value; };
template <> struct Block<TensorType::Q4_0>    { uint16_t d; uint8_t qs[16]; };
template <> struct Block<TensorType::Q4_1>    { uint16_t d, m; uint8_t qs[16]; };
template <> struct Block<TensorType::Q5_0>    { uint16_t d; uint8_t qh[4], qs[16]; };
template <> struct Block<TensorType::Q5_1>    { uint16_t d, m; uint8_t qh[4], qs[16]; };
template <> struct Block<TensorType::Q8_0>    { uint16_t d; int8_t qs[32]; };
template <> struct Block<TensorType::Q2_K>    { uint8_t scales[16], qs[64]; uint16_t d, dmin; };
template <> struct Block<TensorType::Q3_K>    { uint8_t qh[32], qs[64], scales[12]; uint16_t d; };
template <> struct Block<TensorType::Q4_K>    { uint16_t d, dmin; uint8_t scales[12], qs[128]; };
template <> struct Block<TensorType::Q5_K>    { uint16_t d, dmin; uint8_t scales[12], qh[32], qs[128]; };
template <> struct Block<TensorType::Q6_K>    { uint8_t qs[128], qh[64]; int8_t scales[16]; uint16_t d; };
template <> struct Block<TensorType::IQ1_S>   { uint16_t d; uint8_t qs[32]; uint16_t qh[8]; };
template <> struct Block<TensorType::IQ1_M>   { uint8_t qs[32], qh[16]; uint16_t scales[4]; };
template <> struct Block<TensorType::IQ2_XXS> { uint16_t d; struct { uint8_t qs[4], signs[4]; } runs[8]; };
template <> struct Block<TensorType::IQ2_XS>  { uint16_t d, qs[32]; uint8_t scales[8]; };
template <> struct Block<TensorType::IQ2_S>   { uint16_t d; uint8_t qs[32], signs[32], qh[8], scales[8]; };
template <> struct Block<TensorType::IQ3_XXS> { uint16_t d; uint8_t qs[64], signs[8][4]; };
template <> struct Block<TensorType::IQ3_S>   { uint16_t d; uint8_t qs[64], qh[8], signs[32], scales[4]; };
template <> struct Block<TensorType::IQ4_NL>  { uint16_t d; uint8_t qs[16]; };
template <> struct Block<TensorType::IQ4_XS>  { uint16_t d, scales_high; uint8_t scales_low[4], qs[128]; };
template <> struct Block<TensorType::MXFP4>   { uint8_t exponent, qs[16]; };
// clang-format on

#define OCTAVO_CHECK_SIZE(name, id, size, bytes) static_assert(sizeof(Block<TensorType::name>) == bytes);
OCTAVO_TENSOR_TYPES(OCTAVO_CHECK_SIZE)
#undef OCTAVO_CHECK_SIZE

}  // namespace octavo
