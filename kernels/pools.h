// Where the inputs of a pool's index key lie, for both back ends: in the launch's rows or, for tokens that earlier
// launches brought, in the sequence's ring of recent ones. The ring goes by position, so the token that replaces a
// rejected draft overwrites it.
#pragma once

#include "kernels/paging.h"

namespace octavo {

struct PoolInputs {
  struct Token {
    const float *key, *gates;
  };

  const Row* rows;
  const float *keys, *gates;  // [rows, width]
  float* recent;              // [sequences, recent_tokens, key and gates]
  int row_count, width, recent_tokens, size;

  // Whether the row `distance` on from `index` holds the token that far on in the same sequence.
  constexpr bool continues(int index, int distance) const {
    if (index + distance < 0 || index + distance >= row_count) return false;
    const Row row = rows[index], other = rows[index + distance];
    return other.position >= 0 && other.sequence == row.sequence && other.position == row.position + distance;
  }

  constexpr float* recent_at(int sequence, int position) const {
    return recent + (size_t(sequence) * recent_tokens + unsigned(position) % recent_tokens) * 2 * width;
  }
  constexpr Token in_row(int index) const { return {keys + size_t(index) * width, gates + size_t(index) * width}; }
  constexpr Token in_ring(int sequence, int position) const {
    return {recent_at(sequence, position), recent_at(sequence, position) + width};
  }

  // How many of a sequence's last rows go to the ring. A later step may start at any of the drafts.
  constexpr int kept_rows() const { return size + kMaxDrafts; }
};

}  // namespace octavo
