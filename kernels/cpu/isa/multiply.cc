// outputs[i][r] = sum over c of weights[r][c] * inputs[i][c], for up to 32 inputs, on the quantized blocks.
//
// Weights are in panels (kernels/cpu/panels.h), so a lane is a row and an activation is broadcast to all lanes. A run
// of 32 columns of a panel is decoded once for all inputs, and their sums wait in the L1 cache for the next run.
// - int8: the codes stay in registers while the inputs pass by. With VNNI, a strip's run costs an input 12 operations.
// - float32: a lone input meets each weight in a register. For more, the run is widened into the L1 cache and
// multiplied
//   in tiles of up to 8 inputs.
//
// With few inputs, memory bounds the speed, and with many the multipliers do.
#include "kernels/cpu/multiply.h"

#include "kernels/cpu/isa/grid_decoders.h"
#include "kernels/cpu/isa/read_ahead.h"

namespace octavo::cpu::OCTAVO_ISA {
namespace {

constexpr int kStrips = panel_strips(kLanes);

// For each input, a vector for each strip.
using Sums = Floats[Product::kMaxInputs][kStrips];

constexpr bool is_quantized(TensorType type) { return type_info(type).block_size > 1; }

template <TensorType kType>
constexpr int kBlockRuns = is_quantized(kType) ? type_info(kType).block_size / kRun : 1;
template <TensorType kType>
constexpr int kStripBlockBytes = type_info(kType).bytes(kBlockRuns<kType> * kRun) * kLanes;

template <TensorType kType>
struct DecodedPanel {
  using Strip = decltype(decode<kType>({}, 0));
  Strip strips[kStrips];

  OCTAVO_INLINE DecodedPanel(const uint8_t* block, size_t run) {
    OCTAVO_UNROLL for (int s = 0; s < kStrips; s++) strips[s] =
        decode<kType>({block + s * kStripBlockBytes<kType>}, run);
  }
};

template <TensorType kType>
OCTAVO_INLINE Floats plain_weight(PanelBlock block, int col) {
  if constexpr (kType == F32) return Floats(block.word(4 * col));
  if constexpr (kType == F16) return block.half(2 * col);
  return Floats(block.narrow16(2 * col) << 16);
}

template <typename Strip>
OCTAVO_INLINE Floats widened_weight(const Strip& strip, int col) {
  const int part = col * Strip::kParts / kRun, shift = col % 4 * 8;
  const Words codes = strip.codes[col / 4];
  if (shift == 24) return to_floats(codes >> 24) * strip.scale[part] - strip.offset[part];
  // The byte is left where it is, and the scale makes up for it.
  return to_floats(codes & 0xffu << shift) * (strip.scale[part] * (1.0f / (1 << shift))) - strip.offset[part];
}

// Calls `visit(col, strip, weights)` for each of a run's columns in turn.
template <TensorType kType, typename Visit>
OCTAVO_INLINE void for_each_weight(const uint8_t* block, size_t run, const Visit& visit) {
  if constexpr (is_quantized(kType)) {
    const DecodedPanel<kType> panel(block, run);
    OCTAVO_UNROLL for (int n = 0; n < kRun * kStrips; n++) {
      visit(n / kStrips, n % kStrips, widened_weight(panel.strips[n % kStrips], n / kStrips));
    }
  } else {
    OCTAVO_UNROLL for (int n = 0; n < kRun * kStrips; n++) {
      const PanelBlock strip{block + n % kStrips * kStripBlockBytes<kType>};
      visit(n / kStrips, n % kStrips, plain_weight<kType>(strip, n / kStrips));
    }
  }
}

using WidenedRun = Floats[kRun][kStrips];

// Takes the inputs from `first` on, in tiles of `kTile` and then of half that, and so on.
template <int kTile>
OCTAVO_INLINE void add_tiles(const WidenedRun& weights, size_t col, const Product& product, int first, Sums& sums) {
  for (; first + kTile <= product.count; first += kTile) {
    Floats partial[kTile * kStrips] = {};
    const float* inputs[kTile];
    OCTAVO_UNROLL for (int i = 0; i < kTile; i++) inputs[i] =
        static_cast<const float*>(product.inputs[first + i]) + col;
    _Pragma("GCC unroll 4") for (int c = 0; c < kRun; c++) {
      OCTAVO_UNROLL for (int n = 0; n < kTile * kStrips; n++) partial[n] +=
          weights[c][n % kStrips] * inputs[n / kStrips][c];
    }
    OCTAVO_UNROLL for (int n = 0; n < kTile * kStrips; n++) sums[first + n / kStrips][n % kStrips] += partial[n];
  }
  if constexpr (kTile > 1) add_tiles<kTile / 2>(weights, col, product, first, sums);
}

[[gnu::noinline]] void add_widened(const WidenedRun& weights, size_t col, const Product& product, Sums& sums) {
  add_tiles<8>(weights, col, product, 0, sums);
}

// Both ways sum a run from zero, column by column, so they give the same bits.
struct FloatInputs {
  template <TensorType kType>
  OCTAVO_INLINE static void add(const uint8_t* block, size_t run, size_t col, const Product& product, Sums& sums) {
    if (product.count == 1) {
      const float* input = static_cast<const float*>(product.inputs[0]) + col;
      Floats partial[kStrips] = {};
      for_each_weight<kType>(block, run, [&](int c, int s, Floats weights) { partial[s] += weights * input[c]; });
      OCTAVO_UNROLL for (int s = 0; s < kStrips; s++) sums[0][s] += partial[s];
    } else {
      WidenedRun widened;
      for_each_weight<kType>(block, run, [&](int c, int s, Floats weights) { widened[c][s] = weights; });
      add_widened(widened, col, product, sums);
    }
  }
};

template <bool kVnni>
struct Int8Inputs {
  template <TensorType kType>
  OCTAVO_INLINE static void add(const uint8_t* block, size_t run, size_t col, const Product& product, Sums& sums) {
    const DecodedPanel<kType> panel(block, run);
    for (int i = 0, count = product.count; i < count; i++) {
      add_input(panel.strips, static_cast<const RoundedRun*>(product.inputs[i])[col / kRun], sums[i]);
    }
  }

  template <typename Strip>
  OCTAVO_INLINE static void add_input(const Strip (&strips)[kStrips], const RoundedRun& input, Floats* sums) {
    constexpr int kParts = Strip::kParts, kWords = Strip::kWords / kParts;
    Floats scaled[kStrips], totals[kStrips];
    OCTAVO_UNROLL for (int part = 0; part < kParts; part++) {
      const Words* codes[kStrips];
      OCTAVO_UNROLL for (int s = 0; s < kStrips; s++) codes[s] = strips[s].codes + part * kWords;
      Ints dots[kStrips] = {};
      add_dots<kVnni, Strip::kMaxCode, kWords>(codes, input.codes + 4 * part * kWords, dots);
      OCTAVO_UNROLL for (int s = 0; s < kStrips; s++) {
        const Floats term = to_floats(Words(dots[s])) * strips[s].scale[part];
        scaled[s] = part == 0 ? term : scaled[s] + term;
        totals[s] = (part == 0 ? sums[s] : totals[s]) -
                    strips[s].offset[part] * (kParts == 1 ? input.sum : input.half_sums[part]);
      }
    }
    OCTAVO_UNROLL for (int s = 0; s < kStrips; s++) totals[s] += scaled[s] * input.scale;
    OCTAVO_UNROLL for (int s = 0; s < kStrips; s++) sums[s] = totals[s];
  }
};

// Writes a panel's sums, and clears them for the next.
[[gnu::noinline]] void finish_panel(const Product& product, int first_row, Sums& sums) {
  for (int s = 0, row = first_row; s < kStrips && row < product.rows; s++, row += kLanes) {
    const int valid = product.rows - row;
    for (int i = 0; i < product.count; i++) {
      float* output = product.outputs[i] + row;
      const auto result = [&](Floats old) {
        return product.factors ? old + sums[i][s] * product.factors[i] : sums[i][s];
      };
      if (valid >= kLanes) {
        store(output, result(load(output)));
      } else {
        Floats edge{};
        __builtin_memcpy(&edge, output, valid * sizeof(float));
        edge = result(edge);
        __builtin_memcpy(output, &edge, valid * sizeof(float));
      }
      sums[i][s] = Floats{};
    }
  }
}

template <TensorType kType, typename Inputs>
[[gnu::flatten]] void multiply(const Product& product) {
  constexpr int kBlockBytes = kStrips * kStripBlockBytes<kType>, kRunBytes = kBlockBytes / kBlockRuns<kType>;
  const size_t cols = product.cols;
  const int panels = (product.rows + kStrips * kLanes - 1) / (kStrips * kLanes);
  ReadAhead read_ahead(product.panels, panels * (cols / kRun) * kRunBytes);
  Sums sums;
  __builtin_memset(sums, 0, product.count * sizeof sums[0]);
  const uint8_t* block = product.panels;
  for (int panel = 0; panel < panels; panel++) {
    for (size_t col = 0; col < cols; block += kBlockBytes) {
      _Pragma("GCC unroll 1") for (size_t run = 0; run < kBlockRuns<kType>; run++, col += kRun) {
        read_ahead.advance(kRunBytes);
        Inputs::template add<kType>(block, run, col, product, sums);
      }
    }
    finish_panel(product, panel * kStrips * kLanes, sums);
  }
}

template <TensorType kType>
Multiply int8_multiply_of([[maybe_unused]] bool vnni) {
  if constexpr (is_quantized(kType)) {
    if constexpr (kLanes == 16) {
      if (vnni) return multiply<kType, Int8Inputs<true>>;
    }
    return multiply<kType, Int8Inputs<false>>;
  }
  return nullptr;
}

}  // namespace

Multiply float_multiply(TensorType type) {
#define OCTAVO_CASE(name, id, size, bytes) \
  if (type == name) return multiply<name, FloatInputs>;
  OCTAVO_TENSOR_TYPES(OCTAVO_CASE)
#undef OCTAVO_CASE
  return nullptr;
}

Multiply int8_multiply(TensorType type, bool vnni) {
#define OCTAVO_CASE(name, id, size, bytes) \
  if (type == name) return int8_multiply_of<name>(vnni);
  OCTAVO_TENSOR_TYPES(OCTAVO_CASE)
#undef OCTAVO_CASE
  return nullptr;
}

}  // namespace octavo::cpu::OCTAVO_ISA
