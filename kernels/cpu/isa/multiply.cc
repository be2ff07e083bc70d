// outputs[i][r] = sum over c of weights[r][c] * inputs[i][c], for up to 32 inputs, on the quantized blocks.
//
// Weights are in panels (kernels/cpu/panels.h), so a lane is a row and an activation is broadcast to all lanes. A run
// of 32 columns of a panel is decoded once for all inputs, and their sums wait in the L1 cache for the next run.
// Scales and offsets are applied once a run. With few inputs memory bounds the speed, and with many the multipliers do.
#include "kernels/cpu/isa/int8_inputs.h"
#include "kernels/cpu/isa/read_ahead.h"
#include "kernels/cpu/isa/wide_inputs.h"

namespace octavo::cpu::OCTAVO_ISA {
namespace {

// Writes a panel's sums, and clears them for the next.
[[gnu::noinline]] void finish_panel(const Product& product, int first_row, Sums& sums) {
  for (int s = 0, row = first_row; s < kStrips && row < product.rows; s++, row += kLanes) {
    const int valid = product.rows - row;
    for (int i = 0; i < product.count; i++) {
      float* output = product.outputs[i] + row;
      const Floats sum = sums[i][s] * product.scale;
      const auto result = [&](Floats old) { return product.factors ? old + sum * product.factors[i] : sum; };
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

template <TensorType kType>
constexpr int kBlockBytes = kStrips * kStripBlockBytes<kType>;

int panels_of(const Product& product) { return (product.rows + kStrips * kLanes - 1) / (kStrips * kLanes); }

template <TensorType kType, typename Inputs>
[[gnu::flatten, gnu::noinline]] void multiply_many(const Product& product) {
  constexpr int kRunBytes = kBlockBytes<kType> / kBlockRuns<kType>;
  const size_t runs = product.cols / kRun;
  const int panels = panels_of(product);
  ReadAhead read_ahead(product.panels, panels * runs * kRunBytes);
  Sums sums;
  __builtin_memset(sums, 0, product.count * sizeof sums[0]);
  const uint8_t* block = product.panels;
  for (int panel = 0; panel < panels; panel++) {
    for (size_t first_run = 0; first_run < runs; first_run += kBlockRuns<kType>, block += kBlockBytes<kType>) {
      _Pragma("GCC unroll 1") for (size_t run = 0; run < kBlockRuns<kType>; run++) {
        read_ahead.advance(block + run * kRunBytes, kRunBytes);
        Inputs::template add<kType>(block, run, first_run, product, sums);
      }
    }
    finish_panel(product, panel * kStrips * kLanes, sums);
  }
}

// The sums stay in registers. With a block's runs unrolled, its shifts are constants and its scales are unpacked once.
template <TensorType kType, typename Inputs, int kCount, bool kUnrolled>
[[gnu::flatten, gnu::noinline]] void multiply_few(const Product& product) {
  constexpr int kRunBytes = kBlockBytes<kType> / kBlockRuns<kType>;
  const size_t runs = product.cols / kRun;
  const int panels = panels_of(product);
  ReadAhead read_ahead(product.panels, panels * runs * kRunBytes);
  const void* inputs[kCount];
  OCTAVO_UNROLL for (int i = 0; i < kCount; i++) inputs[i] = product.inputs[i];
  const uint8_t* block = product.panels;
  for (int panel = 0; panel < panels; panel++) {
    Floats held[kCount][kStrips] = {};
    for (size_t first_run = 0; first_run < runs; first_run += kBlockRuns<kType>, block += kBlockBytes<kType>) {
      const auto add_run = [&](size_t run) __attribute__((always_inline)) {
        read_ahead.advance(block + run * kRunBytes, kRunBytes);
        Inputs::template add_few<kType>(block, run, first_run, inputs, held);
        // Keeps the compiler from starting every run at once, which spills.
        asm volatile("" : : : "memory");
      };
      if constexpr (kUnrolled) {
        OCTAVO_UNROLL for (size_t run = 0; run < kBlockRuns<kType>; run++) add_run(run);
      } else {
        _Pragma("GCC unroll 1") for (size_t run = 0; run < kBlockRuns<kType>; run++) add_run(run);
      }
    }
    Sums sums;
    OCTAVO_UNROLL for (int n = 0; n < kCount * kStrips; n++) sums[n / kStrips][n % kStrips] =
        held[n / kStrips][n % kStrips];
    finish_panel(product, panel * kStrips * kLanes, sums);
  }
}

template <TensorType kType, typename Inputs, bool kUnrolled = false>
void multiply(const Product& product) {
  if (product.count == 1) return multiply_few<kType, Inputs, 1, kUnrolled>(product);
  if constexpr (kUnrolled) {
    if (product.count == 2) return multiply_few<kType, Inputs, 2, kUnrolled>(product);
  }
  multiply_many<kType, Inputs>(product);
}

template <TensorType kType, bool kVnni>
Multiply multiply_rounded(Operands operands) {
  // A grid's look-ups would hide the gain, and the code is long to compile.
  constexpr bool kUnrolled = kLanes > 4 && kBlockRuns<kType> == 8 && !kReadsGrid<kType>;
  return operands == Operands::kInt8 ? multiply<kType, Int8Inputs<kVnni>, kUnrolled>
                                     : multiply<kType, Int16Inputs<kType, kVnni>, kUnrolled>;
}

template <TensorType kType>
Multiply multiply_of([[maybe_unused]] Operands operands, [[maybe_unused]] bool vnni) {
  if constexpr (is_quantized(kType)) {
    if (operands == Operands::kFloat32) return multiply<kType, FloatInputs<kType>>;
    return vnni ? multiply_rounded<kType, kLanes == 16>(operands) : multiply_rounded<kType, false>(operands);
  } else {
    return multiply<kType, PlainInputs<kType>>;
  }
}

}  // namespace

Multiply multiply_for(TensorType type, Operands operands, bool vnni) {
  return with_type(type, [=](auto tag) { return multiply_of<tag.value>(operands, vnni); });
}

}  // namespace octavo::cpu::OCTAVO_ISA
