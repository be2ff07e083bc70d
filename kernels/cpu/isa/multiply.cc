// outputs[i][r] = sum over c of weights[r][c] * inputs[i][c], for up to 32 inputs, on the quantized blocks.
//
// Weights are in panels (kernels/cpu/panels.h), so a lane is a row and an activation is broadcast to all lanes. A run
// of 32 columns of a panel is decoded once for all inputs, and their sums wait in the L1 cache for the next run.
// Scales and offsets are applied once a run. With few inputs memory bounds the speed, and with many the multipliers do.
#include "kernels/cpu/isa/float_inputs.h"
#include "kernels/cpu/isa/int8_inputs.h"
#include "kernels/cpu/isa/read_ahead.h"

namespace octavo::cpu::OCTAVO_ISA {
namespace {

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
Multiply multiply_of([[maybe_unused]] Arithmetic arithmetic) {
  if constexpr (is_quantized(kType)) {
    if (arithmetic == Arithmetic::kInt8) return multiply<kType, Int8Inputs<false>>;
    if (arithmetic == Arithmetic::kInt8Vnni) return multiply<kType, Int8Inputs<kLanes == 16>>;
  }
  // Two loops, since in one the compiler hoists what the two ways share, and runs out of registers.
  return [](const Product& product) {
    (product.count == 1 ? multiply<kType, FloatInputs<true>> : multiply<kType, FloatInputs<false>>)(product);
  };
}

}  // namespace

Multiply multiply_for(TensorType type, Arithmetic arithmetic) {
#define OCTAVO_CASE(name, id, size, bytes) \
  if (type == name) return multiply_of<name>(arithmetic);
  OCTAVO_TENSOR_TYPES(OCTAVO_CASE)
#undef OCTAVO_CASE
  return nullptr;
}

}  // namespace octavo::cpu::OCTAVO_ISA
