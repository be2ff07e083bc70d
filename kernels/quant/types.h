// The GGUF tensor types that the kernels serve.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

// OCTAVO_TENSOR_TYPES(X) is X(name, GGUF id, weights in a block, bytes in a block) for each, from
// src/gguf/tensor-types.ts.
#include "generated/tensor_types.h"

namespace octavo {

enum class TensorType : int32_t {
#define OCTAVO_ENUMERATOR(name, id, size, bytes) name = id,
  OCTAVO_TENSOR_TYPES(OCTAVO_ENUMERATOR)
#undef OCTAVO_ENUMERATOR
};

struct TypeInfo {
  TensorType type;
  int block_size;
  int block_bytes;

  constexpr size_t bytes(size_t values) const { return values / block_size * block_bytes; }
};

inline constexpr TypeInfo kTypeInfos[] = {
#define OCTAVO_INFO(name, id, size, bytes) {TensorType::name, size, bytes},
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

// Calls `visit(tag)`, where `tag.value` is the type as a compile-time constant. In a kernel this is one jump.
template <typename Visit>
#ifdef __CUDACC__
__device__ __forceinline__
#endif
    auto with_type(TensorType type, Visit visit) {
  switch (type) {
#define OCTAVO_CASE(name, id, size, bytes) \
  case TensorType::name:                   \
    return visit(std::integral_constant<TensorType, TensorType::name>());
    OCTAVO_TENSOR_TYPES(OCTAVO_CASE)
#undef OCTAVO_CASE
  }
  __builtin_unreachable();
}

}  // namespace octavo
