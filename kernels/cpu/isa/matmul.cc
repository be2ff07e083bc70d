// outputs[i][r] = sum over c of weights[r][c] * inputs[i][c], for up to 32 inputs, on the quantized blocks.
//
// Weights are in panels (kernels/cpu/panels.h), so a lane is a row and an activation is broadcast to all lanes. Scales
// and offsets are applied once for each run of 32 columns. The GEMM decodes a few runs of a panel into the L1 cache,
// once for all inputs, and multiplies them in register tiles of inputs by strips. Memory bounds the GEMV's speed, but
// for the grid types, where the look-ups do. The vector units bound the GEMM's.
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
      const auto result = [&](const float* old) { return args.factors ? load(old) + sum * args.factors[i] : sum; };
      if (valid >= kLanes) {
        store(output, result(output));
      } else {
        float edge[kLanes] = {};
        __builtin_memcpy(edge, output, valid * sizeof(float));
        store(edge, result(edge));
        __builtin_memcpy(output, edge, valid * sizeof(float));
      }
      sums[i][s] = Floats{};
    }
  }
}

template <TensorType kType>
constexpr int kBlockBytes = kStrips * kStripBlockBytes<kType>;

int panels_of(const MatmulArgs& args) { return (args.rows + kStrips * kLanes - 1) / (kStrips * kLanes); }

// About how much is decoded at a time. It must leave the L1 cache room for the inputs and their sums.
constexpr size_t kStageBytes = 4096;
// A tile's accumulators take half of the registers.
constexpr int kTileInputs = kLanes == 16 ? 8 : 4;
// Only the 32 registers of AVX-512 hold both strips' codes at once.
constexpr int kHeldStrips = kLanes == 16 ? kStrips : 1;

// Some decoded runs of a panel.
template <typename Strip>
struct Stage {
  const Strip (*strips)[kStrips];
  size_t first_run, runs;
  // Where they came from, and the bytes of each.
  const uint8_t* source;
  int run_bytes;
};

// Adds a stage's dot products with the inputs from `first` on, in tiles of at most kTile. The first tile prefetches:
// in one burst while decoding, that would stall.
template <int kTile, typename Input, typename Strip>
[[gnu::flatten, gnu::noinline]] void add_tiles(const Stage<Strip>& stage, const MatmulArgs& args, int first,
                                               Prefetcher& read_ahead, Sums& sums) {
  const auto [strips, first_run, runs, source, run_bytes] = stage;
  for (; first + kTile <= args.count; first += kTile) {
    const Input* inputs[kTile];
    OCTAVO_UNROLL for (int i = 0; i < kTile; i++) {
      inputs[i] = static_cast<const Input*>(args.inputs[first + i]) + first_run;
    }
    _Pragma("GCC unroll 1") for (size_t run = 0; run < runs; run++) {
      if (first == 0) read_ahead.advance(source + run * run_bytes, run_bytes);
      add_tile(strips[run], inputs, sums + first);
      OCTAVO_UNROLL for (int i = 0; i < kTile; i++) inputs[i]++;
      asm volatile("" : : : "memory");
    }
  }
  if constexpr (kTile > 1) {
    if (first < args.count) add_tiles<(kTile > 4 ? 4 : kTile - 1), Input>(stage, args, first, read_ahead, sums);
  }
}

template <TensorType kType, typename Inputs, bool kUnrolled>
[[gnu::flatten, gnu::noinline]] void gemm(const MatmulArgs& args) {
  using Strip = typename Inputs::Stored;
  constexpr int kRuns = kBlockRuns<kType>, kRunBytes = kBlockBytes<kType> / kRuns;
  constexpr bool kByBlock = kUnrolled && sizeof(Strip[kRuns][kStrips]) <= 3 * kStageBytes;
  constexpr size_t kStageRuns = kByBlock ? kRuns : (kStageBytes - 1) / sizeof(Strip[kStrips]) + 1;
  const size_t runs = args.cols / kRun;
  const int panels = panels_of(args);
  Prefetcher read_ahead(args.panels, panels * runs * kRunBytes);
  Sums sums;
  __builtin_memset(sums, 0, args.count * sizeof sums[0]);
  for (int panel = 0; panel < panels; panel++) {
    const uint8_t* blocks = args.panels + panel * runs * kRunBytes;
    for (size_t first = 0; first < runs; first += kStageRuns) {
      const size_t count = runs - first < kStageRuns ? runs - first : kStageRuns;
      const uint8_t* source = blocks + first * kRunBytes;
      Strip strips[kStageRuns][kStrips];
      _Pragma("GCC unroll 1") for (int s = 0; s < kStrips; s++) {
        const size_t at = s * kStripBlockBytes<kType>;
        if constexpr (kByBlock) {
          OCTAVO_UNROLL for (int run = 0; run < kRuns; run++) Inputs::decode_into(strips[run][s], {source + at}, run);
        } else {
          _Pragma("GCC unroll 1") for (size_t run = first; run < first + count; run++) {
            Inputs::decode_into(strips[run - first][s], {blocks + run / kRuns * kBlockBytes<kType> + at}, run % kRuns);
          }
        }
      }
      const Stage<Strip> stage{strips, first, count, source, kRunBytes};
      add_tiles<kTileInputs, typename Inputs::Input>(stage, args, 0, read_ahead, sums);
    }
    finish_panel(args, panel * kStrips * kLanes, sums);
  }
}

// For one or two inputs, where the decoded weights stay in registers.
template <TensorType kType, typename Inputs, int kCount, bool kUnrolled>
[[gnu::flatten, gnu::noinline]] void gemv(const MatmulArgs& args) {
  using Input = typename Inputs::Input;
  constexpr int kHeldBytes = kHeldStrips * kStripBlockBytes<kType>, kRunBytes = kHeldBytes / kBlockRuns<kType>;
  const size_t runs = args.cols / kRun;
  const int panels = panels_of(args);
  Prefetcher read_ahead(args.panels, panels * runs / kBlockRuns<kType> * kBlockBytes<kType>);
  const uint8_t* block = args.panels;
  Sums sums;
  OCTAVO_UNROLL for (int n = 0; n < kCount * kStrips; n++) sums[n / kStrips][n % kStrips] = Floats{};
  for (int panel = 0; panel < panels; panel++) {
    for (size_t first_run = 0; first_run < runs; first_run += kBlockRuns<kType>) {
      _Pragma("GCC unroll 1") for (int strip = 0; strip < kStrips; strip += kHeldStrips, block += kHeldBytes) {
        // Or the compiler loads the activations once for both strips, and spills them.
        asm volatile("" : : : "memory");
        Floats held[kCount][kHeldStrips];
        const Input* firsts[kCount];
        OCTAVO_UNROLL for (int i = 0; i < kCount; i++) {
          firsts[i] = static_cast<const Input*>(args.inputs[i]) + first_run;
          OCTAVO_UNROLL for (int s = 0; s < kHeldStrips; s++) held[i][s] = sums[i][strip + s];
        }
        const auto add_run = [&](size_t run) __attribute__((always_inline)) {
          read_ahead.advance(block + run * kRunBytes, kRunBytes);
          typename Inputs::Held strips[kHeldStrips];
          const Input* inputs[kCount];
          OCTAVO_UNROLL for (int s = 0; s < kHeldStrips; s++) {
            Inputs::decode_into(strips[s], {block + s * kStripBlockBytes<kType>}, run);
          }
          OCTAVO_UNROLL for (int i = 0; i < kCount; i++) inputs[i] = firsts[i] + run;
          add_tile(strips, inputs, held);
          OCTAVO_UNROLL for (int n = 0; n < kCount * kHeldStrips; n++) pin(held[n / kHeldStrips][n % kHeldStrips]);
          // With two strips, the fields that runs share do not fit the registers, and are best loaded again.
          if (kHeldStrips > 1) asm volatile("" : : : "memory");
        };
        if constexpr (kUnrolled) {
          OCTAVO_UNROLL for (size_t run = 0; run < kBlockRuns<kType>; run++) add_run(run);
        } else {
          _Pragma("GCC unroll 1") for (size_t run = 0; run < kBlockRuns<kType>; run++) add_run(run);
        }
        OCTAVO_UNROLL for (int n = 0; n < kCount * kHeldStrips; n++) {
          sums[n / kHeldStrips][strip + n % kHeldStrips] = held[n / kHeldStrips][n % kHeldStrips];
        }
      }
    }
    finish_panel(args, panel * kStrips * kLanes, sums);
  }
}

// With a block's runs unrolled, its shifts are constants and its scales are unpacked once.
template <TensorType kType, typename Inputs, bool kUnrolled = false>
void multiply(const MatmulArgs& args) {
  if (args.count == 1) return gemv<kType, Inputs, 1, kUnrolled>(args);
  if constexpr (kUnrolled) {
    if (args.count == 2) return gemv<kType, Inputs, 2, kUnrolled>(args);
  }
  gemm<kType, Inputs, kUnrolled>(args);
}

template <TensorType kType, bool kVnni>
MatmulFunction integer_matmul(Operands operands) {
  // A grid's look-ups would hide the gain, and the code is long to compile.
  constexpr bool kUnrolled = kLanes > 4 && kBlockRuns<kType> == 8 && !kReadsGrid<kType>;
  return operands == Operands::kInt8 ? multiply<kType, Int8Inputs<kType, kVnni>, kUnrolled>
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
