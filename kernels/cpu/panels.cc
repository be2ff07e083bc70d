#include "kernels/cpu/panels.h"

#include <algorithm>
#include <cstring>
#include <tuple>
#include <type_traits>
#include <utility>

#include "kernels/quant/blocks.h"

namespace octavo::cpu {
namespace {

template <size_t kSize>
constexpr std::integral_constant<size_t, kSize> kBytes;

template <typename B>
constexpr std::pair<int, int> narrow_bytes() {
  if constexpr (requires { &B::value; }) {
    return {0, sizeof(B) % 4 * kRun};
  } else if constexpr (requires { &B::exponent; }) {
    return {0, 1};
  } else if constexpr (requires { &B::d; }) {
    // `d` is alone, or paired with the 16 bits after it, whichever leaves whole words.
    return {offsetof(B, d), offsetof(B, d) + (sizeof(B) % 4 ? 2 : 4)};
  } else {
    return {0, 0};
  }
}

}  // namespace

PanelLayout::PanelLayout(Isa isa, TensorType type, int cols)
    : lanes_(isa >= Isa::kAvx512 ? 16
             : isa == Isa::kAvx2 ? 8
                                 : 4),
      row_bytes_(type_info(type).bytes(cols)),
      block_bytes_(type_info(type).bytes(std::max(type_info(type).block_size, kRun))) {
  std::tie(narrow_first_, narrow_end_) = with_type(type, [](auto tag) { return narrow_bytes<Block<tag.value>>(); });
}

template <typename Visit>
void PanelLayout::for_each_field(int strip, const Visit& visit) const {
  for (size_t block = 0; block < row_bytes_; block += block_bytes_) {
    const size_t start = block * rows() + strip * block_bytes_ * lanes_;
    const auto field = [&](int at, auto size) { visit(block + at, start + at * lanes_, size); };
    int at = 0;
    for (; at < narrow_first_; at += 4) field(at, kBytes<4>);
    for (; at + 2 <= narrow_end_; at += 2) field(at, kBytes<2>);
    for (; at < narrow_end_; at++) field(at, kBytes<1>);
    for (; at < block_bytes_; at += 4) field(at, kBytes<4>);
  }
}

void PanelLayout::pack(const uint8_t* blocks, int count, uint8_t* panel) const {
  const size_t stride = row_bytes_;
  for (int first = 0; first < count; first += lanes_) {
    const int lanes = std::min(lanes_, count - first);
    for_each_field(first / lanes_, [=](size_t in_row, size_t in_panel, auto size) {
      const uint8_t* from = blocks + first * stride + in_row;
      for (int lane = 0; lane < lanes; lane++) std::memcpy(panel + in_panel + lane * size, from + lane * stride, size);
    });
  }
}

void PanelLayout::unpack_row(const uint8_t* panels, int row, uint8_t* blocks) const {
  const uint8_t* panel = panels + (row - row % rows()) * row_bytes_;
  for_each_field(row % rows() / lanes_, [&](size_t in_row, size_t in_panel, auto size) {
    std::memcpy(blocks + in_row, panel + in_panel + row % lanes_ * size, size);
  });
}

}  // namespace octavo::cpu
