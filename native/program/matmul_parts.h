#pragma once

#include <algorithm>

#include "generated/ops.h"

namespace octavo {

// The same work as one matmul for each input that its parts read.
inline std::vector<Matmul> split_by_input(const Matmul& op) {
  std::vector<Matmul> split;
  for (const Matmul::Part& part : op.parts) {
    const Buffer input = part.own_input.value_or(op.input);
    auto found = std::ranges::find_if(split, [&](const Matmul& its) { return its.input.data == input.data; });
    if (found == split.end()) found = split.insert(found, {op.over, input, {}, op.precise});
    found->parts.push_back({part.weight, part.output, std::nullopt});
  }
  return split;
}

}  // namespace octavo
