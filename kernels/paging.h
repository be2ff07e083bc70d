// How a sequence's positions map to the slots of the paged caches, for both back ends.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/step.h"

namespace octavo {

constexpr int divide_up(int count, int size) { return (count + size - 1) / size; }

struct PageTable {
  int32_t* pages;  // [sequences, width]
  int32_t width;
  int32_t page_shift;  // log2 of the page size

  constexpr int32_t* of(int sequence) const { return pages + static_cast<size_t>(sequence) * width; }

  constexpr int32_t slot(int sequence, int position) const {
    return of(sequence)[position >> page_shift] << page_shift | (position & ((1 << page_shift) - 1));
  }
};

constexpr Row padding_row(int sequence = 0) { return {0, -1, sequence, 0}; }

// The part of a step that starts `words` words in.
template <typename T>
constexpr const T* step_part(const StepHeader* step, int words) {
  return static_cast<const T*>(static_cast<const void*>(&step->words + words));
}

// What earlier steps have left for each sequence.
struct EarlierSamples {
  const int32_t* last_sampled;
  const Carried* carried;  // may be null where no row is carried over

  // The row with its real token and position. Padding keeps its sequence, so that it can be told from a first sample.
  constexpr StepRow resolve(StepRow row) const {
    if (row.token == kLastSampled) row.token = last_sampled[row.sequence];
    if (row.token > kCarried) return row;
    const Carried& its = carried[row.sequence];
    const int place = kCarried - row.token;
    if (place >= its.count) return {0, -1, row.sequence, row.next};
    return {its.tokens[place], its.position + place, row.sequence, row.next};
  }
};

}  // namespace octavo
