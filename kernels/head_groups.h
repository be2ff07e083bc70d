// A rank's heads under GQA, for both back ends.
#pragma once

namespace octavo {

// The model's query head h reads its key head h / group_size. The rank holds `count` query heads from `first` on, and
// the key heads that they read, and numbers both from 0.
struct HeadGroups {
  int width, group_size, first, count;

  constexpr int first_key() const { return first / group_size; }
  constexpr int key_count() const { return (first + count - 1) / group_size - first_key() + 1; }

  // The first query head that reads this key head, or `count` past the last.
  constexpr int start_of(int key_head) const {
    const int start = (first_key() + key_head) * group_size - first;
    return start < 0 ? 0 : start < count ? start : count;
  }
};

}  // namespace octavo
