// Arithmetic on f16 and bf16, packed or not: a lone value is the low half of a pair whose high half nobody reads.
// It is done in f32, which is wide enough that rounding twice changes no sum or product.
#include "isa/floats.h"
#include "isa/lanewise.h"

namespace emulator {
namespace {

constexpr u32 kHalves = 2 * kLanes;

template <bool kBfloat, class Function, u32 kSources>
[[gnu::flatten]] const Op* run_halves(Warp& warp, const Op* op) {
  alignas(64) float values[3][kHalves];
  for (u32 i = 0; i < kSources; ++i) widen<kBfloat>(warp.slot(op->words[1 + i]), values[i], kHalves);
  for (u32 i = 0; i < kHalves; ++i) {
    if constexpr (kSources == 1)
      values[0][i] = Function{}(values[0][i]);
    else if constexpr (kSources == 2)
      values[0][i] = Function{}(values[0][i], values[1][i]);
    else
      values[0][i] = Function{}(values[0][i], values[1][i], values[2][i]);
  }
  Slot result;
  narrow<kBfloat>(values[0], result.lane, kHalves);
  write_lanes(warp.slot(op->words[0]), result, warp.mask);
  return op + 1;
}

template <class Function>
Handler halves(Type type, Function) {
  constexpr u32 kSources = Lanewise<Function>::kSources;
  return type.kind == Type::kBfloat ? run_halves<true, Function, kSources> : run_halves<false, Function, kSources>;
}

// The product is exact. The sum is rounded to an odd last bit where it is inexact, so narrowing it rounds as if once.
constexpr auto kFusedMultiplyAdd = [](float a, float b, float c) {
  const float product = a * b, sum = product + c, from_c = sum - product;
  const float error = (product - (sum - from_c)) + (c - from_c);
  const u32 bits = bits_as<u32>(sum), overshot = (bits ^ bits_as<u32>(error)) >> 31;
  return bits_as<float>(__builtin_fabsf(error) > 0 ? (bits - overshot) | 1 : bits);
};

#if defined(__AVX512BW__) && defined(__AVX512DQ__)
// The same for f16, which unpacking weights makes the commonest: of the sums rounded down and up, it takes the odd one.
[[gnu::flatten]] const Op* run_half_fma(Warp& warp, const Op* op) {
  const u32 *a = warp.slot(op->words[1]), *b = warp.slot(op->words[2]), *c = warp.slot(op->words[3]);
  alignas(64) float values[3][kHalves];
  widen<false>(a, values[0], kHalves), widen<false>(b, values[1], kHalves), widen<false>(c, values[2], kHalves);
  for (u32 at = 0; at < kHalves; at += 16) {
    const __m512 x = _mm512_load_ps(values[0] + at), y = _mm512_load_ps(values[1] + at),
                 z = _mm512_load_ps(values[2] + at);
    const __m512 down = _mm512_fmadd_round_ps(x, y, z, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    const __m512 up = _mm512_fmadd_round_ps(x, y, z, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC);
    _mm512_store_ps(values[0] + at,
                    _mm512_mask_mov_ps(up, _mm512_test_epi32_mask(__m512i(down), _mm512_set1_epi32(1)), down));
  }
  Slot result;
  narrow<false>(values[0], result.lane, kHalves);
  write_lanes(warp.slot(op->words[0]), result, warp.mask);
  return op + 1;
}
#else
constexpr Handler run_half_fma = run_halves<false, decltype(kFusedMultiplyAdd), 3>;
#endif

Handler handler_of(Instruction& in) {
  const Text name = in.name;
  const Type type = in.type;
  if (name == "add") return halves(type, [](float a, float b) { return a + b; });
  if (name == "sub") return halves(type, [](float a, float b) { return a - b; });
  if (name == "mul") return halves(type, [](float a, float b) { return a * b; });
  if (name == "fma") return type.kind == Type::kFloat ? run_half_fma : run_halves<true, decltype(kFusedMultiplyAdd), 3>;
  if (name == "neg") return LaneFunction([](u32 a) { return a ^ 0x80008000; }).run;
  if (name == "abs") return LaneFunction([](u32 a) { return a & 0x7fff7fff; }).run;
  if (name == "ex2") return halves(type, [](float a) { return __builtin_exp2f(a); });
  if (name == "tanh") return halves(type, [](float a) { return __builtin_tanhf(a); });
  if (name == "min" && in.take("NaN"))
    return halves(type, [](float a, float b) { return a != a || b != b ? a + b : minimum<u32>(a, b); });
  if (name == "max" && in.take("NaN"))
    return halves(type, [](float a, float b) { return a != a || b != b ? a + b : maximum<u32>(a, b); });
  if (name == "min") return halves(type, [](float a, float b) { return minimum<u32>(a, b); });
  if (name == "max") return halves(type, [](float a, float b) { return maximum<u32>(a, b); });
  return nullptr;
}

constexpr auto kFlushPair = [](u32 a, u32 exponent) {
  return a & ((a & exponent ? 0xffff : 0x8000) | (a & exponent << 16 ? 0xffff0000 : 0x80000000));
};

}  // namespace

float half_to_float(u16 half) {
  const u32 sign = u32(half >> 15) << 31, magnitude = u32(half & 0x7fff) << 13;
  const bool finite = (half & 0x7c00) != 0x7c00;
  return bits_as<float>(sign | (finite ? bits_as<u32>(bits_as<float>(magnitude) * 0x1p112f) : magnitude | 0x7f800000));
}

u16 float_to_half(float value) {
  const u32 sign = bits_as<u32>(value) >> 31 << 15;
  const float magnitude = __builtin_fabsf(value);
  if (value != value) return 0x7fff;
  if (magnitude >= 65520) return sign | 0x7c00;
  if (magnitude < 0x1p-14f) return sign | u32(__builtin_rintf(magnitude * 0x1p24f));
  const u32 bits = bits_as<u32>(magnitude) - (112 << 23);
  return sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13;
}

bool decode_half(Instruction& in) {
  const Handler run = in.type.is_half() ? handler_of(in) : nullptr;
  if (!run) return false;
  in.ignore("rn approx");
  const bool flushes = in.take("ftz");
  const Operand exponent = constant(in.type.kind == Type::kBfloat ? 0x7f80 : 0x7c00), result = in.result();
  Words sources;
  for (u32 i = 1; i < in.argument_count(); ++i)
    sources.add(flushes ? computed(in, kFlushPair, {in.source(i), exponent}) : in.source(i));
  in.emit(run, {result}, sources);
  if (flushes) compute(in, kFlushPair, result, {result, exponent});
  if (in.take("sat")) in.emit(halves(in.type, [](float a) { return saturate(a); }), {result}, {result});
  if (in.take("relu")) in.emit(halves(in.type, [](float a) { return a <= 0 ? 0 : a; }), {result}, {result});
  return true;
}

}  // namespace emulator
