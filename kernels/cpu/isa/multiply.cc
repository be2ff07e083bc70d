// outputs[i][r] = sum over c of weights[r][c] * inputs[i][c], for up to 32 inputs, on the quantized blocks.
//
// Weights are in panels (kernels/cpu/panels.h): a lane is a row. 32 columns of a panel are decoded into registers once,
// and stay there while the inputs pass by in tiles of four, each activation broadcast to all lanes. The sums, a vector
// for each input, live in the L1 cache. So there is one small loop for a type, whatever the number of inputs.
//
// With few inputs, memory bounds the speed: weights are read once, in address order, behind a prefetch. With many, the
// multipliers do: 12 operations for 32 columns of a panel with VNNI, and 34 in float32.
#include "kernels/cpu/multiply.h"

#include "kernels/cpu/isa/grid_decoders.h"

namespace octavo::cpu::OCTAVO_ISA {
namespace {

constexpr int kTile = 4;
constexpr int kCacheLine = 64;
constexpr int kPrefetchBytes = 4096;
// How many float32 weights of each row the registers hold at once.
constexpr int kHeld = kLanes == 16 ? 16 : 8;

constexpr bool is_quantized(TensorType type) { return type_info(type).block_size > 1; }

template <int kCount>
struct Tile {
  static constexpr int kSize = kCount;
  int first;
};

template <typename Visit>
OCTAVO_INLINE void for_each_tile(int count, const Visit& visit) {
  int first = 0;
  for (; first + kTile <= count; first += kTile) visit(Tile<kTile>{first});
  for (; first < count; first++) visit(Tile<1>{first});
}

OCTAVO_INLINE void add_floats(const Floats (&weights)[kHeld], size_t col, const Product& product, Floats* sums) {
  for_each_tile(product.count, [&](auto tile) __attribute__((always_inline)) {
    const float* inputs[tile.kSize];
    Floats partial[tile.kSize];
    OCTAVO_UNROLL for (int i = 0; i < tile.kSize; i++) {
      inputs[i] = static_cast<const float*>(product.inputs[tile.first + i]) + col;
      partial[i] = weights[0] * inputs[i][0];
    }
    OCTAVO_UNROLL for (int c = 1; c < kHeld; c++) {
      OCTAVO_UNROLL for (int i = 0; i < tile.kSize; i++) partial[i] += weights[c] * inputs[i][c];
    }
    OCTAVO_UNROLL for (int i = 0; i < tile.kSize; i++) sums[tile.first + i] += partial[i];
  });
}

template <TensorType kType>
OCTAVO_INLINE Floats plain_weight(PanelBlock block, int col) {
  if constexpr (kType == F32) return Floats(block.word(4 * col));
  if constexpr (kType == F16) return block.half(2 * col);
  return Floats(block.narrow16(2 * col) << 16);
}

struct FloatInputs {
  template <TensorType kType>
  OCTAVO_INLINE static void add(PanelBlock block, size_t run, size_t col, const Product& product, Floats* sums) {
    Floats weights[kHeld];
    if constexpr (is_quantized(kType)) {
      const auto decoded = decode<kType>(block, run);
      for (int first = 0; first < kRun; first += kHeld) {
        const int part = first * decoded.kParts / kRun;
        const Floats scale = decoded.scale[part], offset = decoded.offset[part];
        OCTAVO_UNROLL for (int c = 0; c < kHeld; c += 4) {
          // The middle bytes are left where they are, and the scale makes up for it.
          const Words codes = decoded.codes[(first + c) / 4];
          weights[c] = to_floats(codes & 0xff) * scale - offset;
          weights[c + 1] = to_floats(codes & 0xff00) * (scale * 0x1p-8f) - offset;
          weights[c + 2] = to_floats(codes & 0xff0000) * (scale * 0x1p-16f) - offset;
          weights[c + 3] = to_floats(codes >> 24) * scale - offset;
        }
        add_floats(weights, col + first, product, sums);
      }
    } else {
      for (int first = 0; first < kRun; first += kHeld) {
        OCTAVO_UNROLL for (int c = 0; c < kHeld; c++) weights[c] = plain_weight<kType>(block, first + c);
        add_floats(weights, col + first, product, sums);
      }
    }
  }
};

template <bool kVnni>
struct Int8Inputs {
  template <TensorType kType>
  OCTAVO_INLINE static void add(PanelBlock block, size_t run, size_t col, const Product& product, Floats* sums) {
    using Decoded = decltype(decode<kType>(block, run));
    constexpr int kParts = Decoded::kParts, kWords = Decoded::kWords / kParts;
    const Decoded decoded = decode<kType>(block, run);
    for_each_tile(product.count, [&](auto tile) __attribute__((always_inline)) {
      OCTAVO_UNROLL for (int i = tile.first, n = 0; n < tile.kSize; i++, n++) {
        const RoundedRun& input = static_cast<const RoundedRun*>(product.inputs[i])[col / kRun];
        Floats scaled, sum = sums[i];
        OCTAVO_UNROLL for (int part = 0; part < kParts; part++) {
          const Words* codes = decoded.codes + part * kWords;
          const Ints dots = dot<kVnni, Decoded::kMaxCode, kWords>(codes, input.codes + 4 * part * kWords);
          const Floats term = to_floats(Words(dots)) * decoded.scale[part];
          scaled = part == 0 ? term : scaled + term;
          sum -= decoded.offset[part] * (kParts == 1 ? input.sum : input.half_sums[part]);
        }
        sums[i] = sum + scaled * input.scale;
      }
    });
  }
};

// Writes a panel's sums, and clears them for the next.
[[gnu::noinline]] void finish_panel(const Product& product, int row, Floats* sums) {
  const int valid = product.rows - row;
  for (int i = 0; i < product.count; i++) {
    float* output = product.outputs[i] + row;
    float edge[kLanes] = {};
    float* whole = valid >= kLanes ? output : edge;
    if (valid < kLanes) __builtin_memcpy(edge, output, valid * sizeof(float));
    store(whole, product.factors ? load(whole) + sums[i] * product.factors[i] : sums[i]);
    if (valid < kLanes) __builtin_memcpy(output, edge, valid * sizeof(float));
    sums[i] = Floats{};
  }
}

template <TensorType kType, typename Inputs>
void multiply(const Product& product) {
  constexpr int kRuns = is_quantized(kType) ? type_info(kType).block_size / kRun : 1;
  constexpr int kBlockBytes = type_info(kType).bytes(kRuns * kRun) * kLanes;
  constexpr int kRunBytes = kBlockBytes / kRuns;
  Floats sums[Product::kMaxInputs];
  for (int i = 0; i < product.count; i++) sums[i] = Floats{};
  const uint8_t* block = product.panels;
  for (int row = 0; row < product.rows; row += kLanes) {
    for (size_t col = 0, cols = product.cols; col < cols; block += kBlockBytes) {
      _Pragma("GCC unroll 1") for (size_t run = 0; run < kRuns; run++, col += kRun) {
        OCTAVO_UNROLL for (int line = 0; line < kRunBytes; line += kCacheLine) {
          __builtin_prefetch(block + run * kRunBytes + kPrefetchBytes + line, 0, 2);
        }
        Inputs::template add<kType>({block}, run, col, product, sums);
      }
    }
    finish_panel(product, row, sums);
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
