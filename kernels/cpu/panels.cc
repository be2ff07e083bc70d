#include "kernels/cpu/panels.h"

#include <cstring>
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
    return {0, sizeof(B) % 4};
  } else if constexpr (requires { &B::exponent; }) {
    return {0, 1};
  } else if constexpr (requires { &B::d; }) {
    // `d` is alone, or paired with the 16 bits after it, whichever leaves whole words.
    return {offsetof(B, d), offsetof(B, d) + (sizeof(B) % 4 ? 2 : 4)};
  } else {
    return {0, 0};
  }
}

std::pair<int, int> narrow_bytes(TensorType type) {
  switch (type) {
#define OCTAVO_CASE(name, id, size, bytes) \
  case TensorType::name:                   \
    return narrow_bytes<Block<TensorType::name>>();
    OCTAVO_TENSOR_TYPES(OCTAVO_CASE)
#undef OCTAVO_CASE
  }
  return {};
}

}  // namespace

PanelLayout::PanelLayout(Isa isa, TensorType type, int cols)
    : lanes_(panel_rows(isa)), row_bytes_(type_info(type).bytes(cols)), block_bytes_(type_info(type).block_bytes) {
  const auto [first, end] = narrow_bytes(type);
  narrow_ = {first, end};
}

template <typename Visit>
void PanelLayout::for_each_field(const Visit& visit) const {
  for (size_t block = 0; block < row_bytes_; block += block_bytes_) {
    int at = 0;
    for (; at < narrow_.first; at += 4) visit(block + at, kBytes<4>);
    for (; at + 2 <= narrow_.end; at += 2) visit(block + at, kBytes<2>);
    for (; at < narrow_.end; at++) visit(block + at, kBytes<1>);
    for (; at < block_bytes_; at += 4) visit(block + at, kBytes<4>);
  }
}

void PanelLayout::pack(const uint8_t* rows, int count, uint8_t* panel) const {
  for_each_field([=, lanes = lanes_, stride = row_bytes_](size_t at, auto size) {
    for (int row = 0; row < count; row++) std::memcpy(panel + at * lanes + row * size, rows + row * stride + at, size);
  });
}

void PanelLayout::unpack_row(const uint8_t* panels, int row, uint8_t* blocks) const {
  const int lane = row % lanes_;
  const uint8_t* panel = panels + (row - lane) * row_bytes_;
  for_each_field([&](size_t at, auto size) { std::memcpy(blocks + at, panel + at * lanes_ + lane * size, size); });
}

}  // namespace octavo::cpu
