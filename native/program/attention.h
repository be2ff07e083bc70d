// What the two back ends' attention operations have in common.
#pragma once

#include <bit>

#include "generated/ops.h"
#include "kernels/paging.h"

namespace octavo {

constexpr float kIndexNormEpsilon = 1e-6f;

inline bool is_fp8(const Buffer& cache) { return cache.format == Format::kFp8; }

inline PageTable page_table_of(const Paging& paging) {
  return {paging.page_table.as<int32_t>(), paging.page_table.width,
          std::countr_zero(static_cast<unsigned>(paging.page_size))};
}

inline EarlierSamples earlier_samples_of(const BeginStep& op) {
  return {op.last_sampled.as<int32_t>(), op.carried ? op.carried->as<Carried>() : nullptr};
}

// The most positions that a sequence can have.
inline int context_of(const Paging& paging) { return paging.page_table.width * paging.page_size; }

// In decode each rank would read all of every row's index keys from DRAM. From this many rows on, the ranks divide the
// rows. With fewer they divide each row's keys, once those are so many times top-k that it repays a second selection.
constexpr int kMinSharedDecodingRows = 8, kLongContextTopKs = 24;

// Whether a step holds a prompt's chunk that is worth more launches and an exchange. In decode every row has an output.
inline bool is_prefill(const Extent& extent) {
  constexpr int kMinChunkRows = 16;
  return extent.rows > kMaxDecodingRows || (extent.rows >= kMinChunkRows && extent.outputs < extent.rows);
}

}  // namespace octavo
