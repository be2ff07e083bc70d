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

// One rank's part of a sequence's keys, which `count` ranks divide among them. It numbers its own in order of position.
struct KeyShard {
  int index = 0, count = 1;
  // They take pages in turn, of 1 << page_shift keys. At 0 each takes one range, of whole tiles of 16.
  int page_shift = 0;

  // How many of the first `keys` it has.
  constexpr int keys_of(int keys) const {
    const int run = run_of(keys), last = keys % (run * count) - index * run;
    return keys / (run * count) * run + (last < 0 ? 0 : last < run ? last : run);
  }
  // The most that any shard has of that many or fewer.
  constexpr int most_keys_of(int keys) const { return KeyShard{0, count, page_shift}.keys_of(keys); }
  constexpr int position_of(int own, int keys) const {
    return own + run_of(keys) * (index + (page_shift ? (own >> page_shift) * (count - 1) : 0));
  }
  // Where they take pages in turn: its own slot for a slot of the whole cache, or -1 if that is another's.
  constexpr int own_slot(unsigned slot) const {
    const unsigned page = slot >> page_shift, own = page / count;
    return page - own * count == unsigned(index) ? int(own << page_shift | (slot - (page << page_shift))) : -1;
  }

 private:
  constexpr int run_of(int keys) const { return page_shift ? 1 << page_shift : (keys / (16 * count) + 1) * 16; }
};

// The keys that a row attends to under sparse attention. The indexer lists `width` pools of 1 << pool_shift tokens, by
// their first slot >> pool_shift. The tokens of the row's unfinished pool follow those.
struct Selection {
  int width = 0, pool_shift = 0;

  // The most that a row attends to. One that sees no more than this attends to all.
  constexpr int max_keys() const { return ((width + 1) << pool_shift) - 1; }
  constexpr int keys_at(int position) const { return (width << pool_shift) + within_pool(position + 1); }
  constexpr int32_t slot(const int32_t* listed, const PageTable& table, int sequence, int position, int key) const {
    if (key >> pool_shift < width) return listed[key >> pool_shift] << pool_shift | within_pool(key);
    return table.slot(sequence, position + 1 - within_pool(position + 1) + within_pool(key));
  }

 private:
  constexpr int within_pool(int index) const { return index & ((1 << pool_shift) - 1); }
};

// A row as the indexer sees it, whose position is its last finished pool.
constexpr Row pooled(Row row, int pool_shift) {
  row.position = ((row.position + 1) >> pool_shift) - 1;
  return row;
}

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
