// The GGUF tensor types that the kernels serve.
#pragma once

#include <cstddef>
#include <cstdint>

namespace octavo {

// X(name, GGUF id, values in a block, bytes in a block)
// clang-format off
#define OCTAVO_TENSOR_TYPES(X) \
  X(F32, 0, 1, 4)              \
  X(F16, 1, 1, 2)              \
  X(BF16, 30, 1, 2)            \
  X(Q4_0, 2, 32, 18)           \
  X(Q4_1, 3, 32, 20)           \
  X(Q5_0, 6, 32, 22)           \
  X(Q5_1, 7, 32, 24)           \
  X(Q8_0, 8, 32, 34)           \
  X(Q2_K, 10, 256, 84)         \
  X(Q3_K, 11, 256, 110)        \
  X(Q4_K, 12, 256, 144)        \
  X(Q5_K, 13, 256, 176)        \
  X(Q6_K, 14, 256, 210)        \
  X(IQ1_S, 19, 256, 50)        \
  X(IQ1_M, 29, 256, 56)        \
  X(IQ2_XXS, 16, 256, 66)      \
  X(IQ2_XS, 17, 256, 74)       \
  X(IQ2_S, 22, 256, 82)        \
  X(IQ3_XXS, 18, 256, 98)      \
  X(IQ3_S, 21, 256, 110)       \
  X(IQ4_NL, 20, 32, 18)        \
  X(IQ4_XS, 23, 256, 136)      \
  X(MXFP4, 39, 32, 17)
// clang-format on

enum class TensorType : int32_t {
#define OCTAVO_ENUMERATOR(name, id, size, bytes) name = id,
  OCTAVO_TENSOR_TYPES(OCTAVO_ENUMERATOR)
#undef OCTAVO_ENUMERATOR
};

struct TypeInfo {
  TensorType type;
  const char* name;
  int block_size;
  int block_bytes;

  constexpr size_t bytes(size_t values) const { return values / block_size * block_bytes; }
};

inline constexpr TypeInfo kTypeInfos[] = {
#define OCTAVO_INFO(name, id, size, bytes) {TensorType::name, #name, size, bytes},
    OCTAVO_TENSOR_TYPES(OCTAVO_INFO)
#undef OCTAVO_INFO
};

// Null for an id that is not served.
constexpr const TypeInfo* find_type(int32_t id) {
  for (const TypeInfo& info : kTypeInfos) {
    if (static_cast<int32_t>(info.type) == id) return &info;
  }
  return nullptr;
}

constexpr const TypeInfo& type_info(TensorType type) { return *find_type(static_cast<int32_t>(type)); }

}  // namespace octavo
