// `map_gathered`, for both back ends. The workspace's page i * shards + r is shard r of the step's ith gathered page.
#pragma once

#include "kernels/paging.h"

namespace octavo {

struct GatherMap {
  const StepHeader* step;
  const Row* rows;
  PageTable table;
  int shards;
  int32_t* pages;
  Row *gathered_rows, *stored_rows;
  PageTable gathered_table;

  // `threads` threads share a row's work.
  constexpr void map_row(int index, int thread, int threads) const {
    const Row row = rows[index];
    const int shift = table.page_shift, page = row.position < 0 ? -1 : page_of(row.slot >> shift);
    const bool gathers = page >= 0 && index >= step->gathered_from;
    if (thread == 0) {
      const Row moved{row.token, row.position, row.sequence, page * (1 << shift) + row.position % (1 << shift)};
      stored_rows[index] = page >= 0 ? moved : padding_row();
      gathered_rows[index] = gathers ? moved : padding_row();
    }
    for (int i = thread; index == 0 && i < step->gather_count; i += threads) pages[i] = list()[i];
    // A sequence's last row sees all of its pages.
    if (!gathers || (index + 1 < step->row_count && rows[index + 1].sequence == row.sequence)) return;
    for (int i = thread; i <= row.position >> shift; i += threads) {
      const int found = page_of(table.of(row.sequence)[i]);
      gathered_table.of(row.sequence)[i] = found < 0 ? 0 : found;
    }
  }

  constexpr const int32_t* list() const { return &step->words + step->gather_at; }

  // -1 if it is not gathered.
  constexpr int page_of(int page) const {
    const int wanted = page / shards;
    int low = 0;
    for (int high = step->gather_count; low < high;) {
      const int middle = (low + high) / 2;
      list()[middle] < wanted ? low = middle + 1 : high = middle;
    }
    return low < step->gather_count && list()[low] == wanted ? low * shards + page % shards : -1;
  }
};

}  // namespace octavo
