// Arithmetic on f32 and f64. The approximate functions are at least as exact as the hardware's, and not bit for bit
// the same.
#include <fenv.h>

#include "isa/floats.h"
#include "isa/lanewise.h"

namespace emulator {
namespace {

const Op* run_set_rounding(Warp&, const Op* op) {
  fesetround(op->words[0]);
  return op + 1;
}

// Within about an ulp, and written so that it vectorises.
float power_of_two(float x) {
  const float bounded = x < -160 ? -160 : x > 130 ? 130 : x;
  const float whole = __builtin_rintf(bounded), f = bounded - whole;
  float sum = 1.52527338e-5f;
  sum = __builtin_fmaf(sum, f, 1.54035304e-4f);
  sum = __builtin_fmaf(sum, f, 1.33335581e-3f);
  sum = __builtin_fmaf(sum, f, 9.61812911e-3f);
  sum = __builtin_fmaf(sum, f, 5.55041087e-2f);
  sum = __builtin_fmaf(sum, f, 2.40226507e-1f);
  sum = __builtin_fmaf(sum, f, 6.93147181e-1f);
  sum = __builtin_fmaf(sum, f, 1);
  // An underflow takes the host a hundred cycles, and masked scores make many.
  const i32 exponent = i32(whole), first = exponent >> 1;
  const float second = exponent < -150 ? 0 : bits_as<float>((exponent - first + 127) << 23);
  return sum * bits_as<float>((first + 127) << 23) * second;
}

#define BY_WIDTH_1(expression) \
  choose(wide, [](double a) -> double { return expression; }, [](float a) -> float { return expression; })
#define BY_WIDTH_2(expression)                                       \
  choose(                                                            \
      wide, [](double a, double b) -> double { return expression; }, \
      [](float a, float b) -> float { return expression; })

float root(float a) { return __builtin_sqrtf(a); }
double root(double a) { return __builtin_sqrt(a); }

LaneFunction extreme(Instruction& in, bool wide) {
  const bool least = in.name == "min";
  if (wide)
    return choose(
        least, [](double a, double b) { return minimum<u64>(a, b); },
        [](double a, double b) { return maximum<u64>(a, b); });
  if (in.take("NaN"))
    return choose(
        least, [](float a, float b) { return a != a || b != b ? bits_as<float>(kCanonicalNan) : minimum<u32>(a, b); },
        [](float a, float b) { return a != a || b != b ? bits_as<float>(kCanonicalNan) : maximum<u32>(a, b); });
  return choose(
      least, [](float a, float b) { return minimum<u32>(a, b); }, [](float a, float b) { return maximum<u32>(a, b); });
}

LaneFunction function_of(Instruction& in) {
  const Text name = in.name;
  const bool wide = in.type.wide();
  if (name == "add") return BY_WIDTH_2(a + b);
  if (name == "sub") return BY_WIDTH_2(a - b);
  if (name == "mul") return BY_WIDTH_2(a * b);
  if (name == "fma" || name == "mad")
    return choose(
        wide, [](double a, double b, double c) { return __builtin_fma(a, b, c); },
        [](float a, float b, float c) { return __builtin_fmaf(a, b, c); });
  // The quick division multiplies by a reciprocal, which is flushed to zero for divisors past 2^126.
  if (name == "div" && !wide && in.take("approx")) return [](float a, float b) { return a * flush(1 / b); };
  if (name == "div") return BY_WIDTH_2(a / b);
  if (name == "rcp") return BY_WIDTH_1(1 / a);
  if (name == "sqrt") return BY_WIDTH_1(root(a));
  if (name == "rsqrt") return BY_WIDTH_1(1 / root(a));
  if (name == "neg") return BY_WIDTH_1(-a);
  if (name == "abs") return choose(wide, [](u64 a) { return a << 1 >> 1; }, [](u32 a) { return a << 1 >> 1; });
  if (name == "min" || name == "max") return extreme(in, wide);
  if (name == "copysign")
    return choose(
        wide, [](double a, double b) { return __builtin_copysign(b, a); },
        [](float a, float b) { return __builtin_copysignf(b, a); });
  if (wide) return {};
  if (name == "ex2") return [](float a) { return power_of_two(a); };
  if (name == "lg2") return [](float a) { return __builtin_log2f(a); };
  if (name == "sin") return [](float a) { return __builtin_sinf(a); };
  if (name == "cos") return [](float a) { return __builtin_cosf(a); };
  if (name == "tanh") return [](float a) { return __builtin_tanhf(a); };
  return {};
}

constexpr auto kFlush = [](float a) { return flush(a); };

}  // namespace

void emit_rounding(Instruction& in, Rounding rounding) {
  constexpr u32 kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  in.emit(run_set_rounding, {}, {}, {kModes[rounding]});
}

void emit_saturation(Instruction& in, Operand f32) {
  compute(in, [](float a) { return saturate(a); }, f32, {f32});
}

Operand emit_flush(Instruction& in, Operand f32) { return computed(in, kFlush, {f32}); }

bool decode_float(Instruction& in) {
  if (in.type.kind != Type::kFloat || in.type.bits < 32 || in.type.count != 1) return false;
  const LaneFunction function = function_of(in);
  if (!function.run) return false;
  in.ignore("approx full");
  const Rounding rounding = take_rounding(in);
  const bool flushes = in.take("ftz") && !in.type.wide();
  Words sources;
  // A subnormal power gives 1 either way.
  for (u32 i = 1; i < in.argument_count(); ++i)
    sources.add(flushes && in.name != "ex2" ? emit_flush(in, in.source(i)) : in.source(i));
  const Operand result = in.result();
  if (rounding) emit_rounding(in, rounding);
  compute(in, function, result, sources);
  if (rounding) emit_rounding(in, kNearest);
  if (flushes) compute(in, kFlush, result, {result});
  if (!in.type.wide() && in.take("sat")) emit_saturation(in, result);
  return true;
}

}  // namespace emulator
