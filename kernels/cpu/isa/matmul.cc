// outputs[i][r] = sum over c of weights[r][c] * inputs[i][c], for up to 32 inputs, on the quantized blocks.
//
// Weights are in panels (kernels/cpu/panels.h), so a lane is a row and an activation is broadcast to all lanes. A run
// of 32 columns of a panel is decoded once for all inputs, and their sums wait in the L1 cache for the next run.
// Scales and offsets are applied once a run. Memory bounds the GEMV's speed, and the multipliers the GEMM's.
#include "kernels/cpu/isa/int8_inputs.h"
#include "kernels/cpu/isa/prefetch.h"
#include "kernels/cpu/isa/wide_inputs.h"

namespace octavo::cpu::OCTAVO_ISA {
namespace {

// Writes a panel's sums, and clears them for the next.
[[gnu::noinline]] void finish_panel(const MatmulArgs& args, int first_row, Sums& sums) {
  for (int s = 0, row = first_row; s < kStrips && row < args.rows; s++, row += kLanes) {
    const int valid = args.rows - row;
    for (int i = 0; i < args.count; i++) {
      float* output = args.outputs[i] + row;
      const Floats sum = sums[i][s] * args.scale;
      const auto result = [&](Floats old) { return args.factors ? old + sum * args.factors[i] : sum; };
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

int panels_of(const MatmulArgs& args) { return (args.rows + kStrips * kLanes - 1) / (kStrips * kLanes); }

template <TensorType kType, typename Inputs>
[[gnu::flatten, gnu::noinline]] void gemm(const MatmulArgs& args) {
  constexpr int kRunBytes = kBlockBytes<kType> / kBlockRuns<kType>;
  const size_t runs = args.cols / kRun;
  const int panels = panels_of(args);
  Prefetcher read_ahead(args.panels, panels * runs * kRunBytes);
  Sums sums;
  __builtin_memset(sums, 0, args.count * sizeof sums[0]);
  const uint8_t* block = args.panels;
  for (int panel = 0; panel < panels; panel++) {
    for (size_t first_run = 0; first_run < runs; first_run += kBlockRuns<kType>, block += kBlockBytes<kType>) {
      _Pragma("GCC unroll 1") for (size_t run = 0; run < kBlockRuns<kType>; run++) {
        read_ahead.advance(block + run * kRunBytes, kRunBytes);
        Inputs::template add<kType>(block, run, first_run, args, sums);
      }
    }
    finish_panel(args, panel * kStrips * kLanes, sums);
  }
}

// For one or two inputs, whose sums stay in registers. With a block's runs unrolled, its shifts are constants and its
// scales are unpacked once.
template <TensorType kType, typename Inputs, int kCount, bool kUnrolled>
[[gnu::flatten, gnu::noinline]] void gemv(const MatmulArgs& args) {
  constexpr int kRunBytes = kBlockBytes<kType> / kBlockRuns<kType>;
  const size_t runs = args.cols / kRun;
  const int panels = panels_of(args);
  Prefetcher read_ahead(args.panels, panels * runs * kRunBytes);
  const void* inputs[kCount];
  OCTAVO_UNROLL for (int i = 0; i < kCount; i++) inputs[i] = args.inputs[i];
  const uint8_t* block = args.panels;
  for (int panel = 0; panel < panels; panel++) {
    Floats held[kCount][kStrips] = {};
    for (size_t first_run = 0; first_run < runs; first_run += kBlockRuns<kType>, block += kBlockBytes<kType>) {
      const auto add_run = [&](size_t run) __attribute__((always_inline)) {
        read_ahead.advance(block + run * kRunBytes, kRunBytes);
        Inputs::template add_in_registers<kType>(block, run, first_run, inputs, held);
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
    finish_panel(args, panel * kStrips * kLanes, sums);
  }
}

template <TensorType kType, typename Inputs, bool kUnrolled = false>
void multiply(const MatmulArgs& args) {
  if (args.count == 1) return gemv<kType, Inputs, 1, kUnrolled>(args);
  if constexpr (kUnrolled) {
    if (args.count == 2) return gemv<kType, Inputs, 2, kUnrolled>(args);
  }
  gemm<kType, Inputs>(args);
}

template <TensorType kType, bool kVnni>
MatmulFunction integer_matmul(Operands operands) {
  // A grid's look-ups would hide the gain, and the code is long to compile.
  constexpr bool kUnrolled = kLanes > 4 && kBlockRuns<kType> == 8 && !kReadsGrid<kType>;
  return operands == Operands::kInt8 ? multiply<kType, Int8Inputs<kVnni>, kUnrolled>
                                     : multiply<kType, Int16Inputs<kType, kVnni>, kUnrolled>;
}

template <TensorType kType>
MatmulFunction multiply_of([[maybe_unused]] Operands operands, [[maybe_unused]] bool vnni) {
  if constexpr (is_quantized(kType)) {
    if (operands == Operands::kFloat32) return multiply<kType, FloatInputs<kType>>;
    return vnni ? integer_matmul<kType, kLanes == 16>(operands) : integer_matmul<kType, false>(operands);
  } else {
    return multiply<kType, UnquantizedInputs<kType>>;
  }
}

}  // namespace

MatmulFunction matmul_for(TensorType type, Operands operands, bool vnni) {
  return with_type(type, [=](auto tag) { return multiply_of<tag.value>(operands, vnni); });
}

}  // namespace octavo::cpu::OCTAVO_ISA
