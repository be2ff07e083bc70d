// What the two back ends' attention operations have in common.
#pragma once

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "generated/ops.h"
#include "kernels/gather_map.h"
#include "kernels/pools.h"

namespace octavo {

constexpr float kIndexNormEpsilon = 1e-6f;

inline bool is_fp8(const Buffer& cache) { return cache.format == Format::kFp8; }

// Of a Paging, or the rank's own of Shards.
PageTable page_table_of(const auto& paging) {
  return {static_cast<int32_t*>(paging.page_table.data), paging.page_table.width,
          std::countr_zero(static_cast<unsigned>(paging.page_size))};
}

inline KeyShard key_shard_of(const std::optional<Shards>& shards) {
  return shards ? KeyShard{shards->index, shards->count, page_table_of(*shards).page_shift} : KeyShard{};
}

inline int pool_shift_of(const std::optional<int>& pool_size) {
  return std::countr_zero(static_cast<unsigned>(pool_size.value_or(1)));
}

// A page table or a shard, for a cache that has a row for each pool.
template <typename Paged>
Paged of_pools(Paged paged, int pool_shift) {
  if (paged.page_shift > 0) paged.page_shift -= pool_shift;
  return paged;
}

// For either MLA operation. Without a selection no row has more keys than it allows.
Selection selection_of(const auto& op) {
  return op.selection ? Selection{op.selection->width, pool_shift_of(op.pool_size)} : Selection{INT_MAX - 1, 0};
}

inline PoolInputs pool_inputs_of(const MlaStoreKv& op, int rows) {
  const MlaStoreKv::Index::Pool& pool = *op.index->pool;
  const int width = op.index->input.width;
  return {op.rows.as<Row>(),
          op.index->input.as<float>(),
          pool.gates.as<float>(),
          pool.recent.as<float>(),
          rows,
          width,
          pool.recent.width / (2 * width),
          pool.pool_size};
}

// A collective's shards must be the ranks' own.
inline void require_own_shard(const Shards& shards, int rank, int ranks) {
  if (ranks % shards.count != 0 || rank % shards.count != shards.index)
    throw std::runtime_error("the shards should be those of consecutive ranks");
}

// How many of a launch's rows attend to a sharded cache where it lies.
inline int ungathered_rows(const Extent& extent) {
  return std::clamp(extent.gathered_from - extent.first_row, 0, extent.rows);
}

inline int gathered_pages(const GatherKv& op, const Extent& extent) {
  if (extent.gathered_pages > op.pages.width) throw std::runtime_error("the workspace holds fewer pages");
  return extent.gathered_pages;
}

inline GatherMap problem_of(const MapGathered& op) {
  return {.step = op.step.as<StepHeader>(),
          .rows = op.paging.rows.as<Row>(),
          .table = page_table_of(op.paging),
          .shards = op.shards.count,
          .pages = op.pages.as<int32_t>(),
          .gathered_rows = op.gathered.rows.as<Row>(),
          .stored_rows = op.stored_rows.as<Row>(),
          .gathered_table = page_table_of(op.gathered)};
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
