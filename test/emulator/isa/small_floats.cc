#include "isa/small_floats.h"

#include "isa/floats.h"

namespace emulator {

u32 encode_small_float(double value, Type::Kind kind, Rounding rounding, bool finite) {
  struct Format {
    int bits, mantissa_bits, least_exponent;
    u32 largest;
  };
  const Format to = kind == Type::kFloat    ? Format{16, 10, -14, 0x7bff}
                    : kind == Type::kBfloat ? Format{16, 7, -126, 0x7f7f}
                    : kind == Type::kE4m3   ? Format{8, 3, -6, 0x7e}
                                            : Format{8, 2, -14, 0x7b};
  const u32 sign_bit = 1u << (to.bits - 1);
  if (value != value) return sign_bit - 1;
  const bool negative = __builtin_signbit(value);
  const u32 sign = negative ? sign_bit : 0;
  const double magnitude = __builtin_fabs(value);
  if (__builtin_isinf(magnitude)) return sign | (to.largest + !finite);
  const int exponent = std::max(int(bits_as<u64>(magnitude) >> 52) - 1023, to.least_exponent);
  const double steps = magnitude * bits_as<double>(u64(1023 + to.mantissa_bits - std::min(exponent, 1000)) << 52);
  const bool away = rounding == (negative ? kDown : kUp), inward = rounding != kNearest && !away;
  const double whole = away ? __builtin_ceil(steps) : inward ? __builtin_floor(steps) : __builtin_rint(steps);
  const u64 code = (u64(exponent - to.least_exponent) << to.mantissa_bits) + u64(whole);
  return sign | (code <= to.largest ? u32(code) : to.largest + !(finite || inward));
}

float decode_eight_bit_float(u8 bits, Type::Kind kind) {
  if (kind == Type::kE5m2) return half_to_float(bits << 8);
  if ((bits & 0x7f) == 0x7f) return bits_as<float>(kCanonicalNan);
  return half_to_float((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256;
}

}  // namespace emulator
