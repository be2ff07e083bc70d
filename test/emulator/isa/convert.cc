// cvt. The usual forms have handlers of their own; the rest go through f32, f64 or a 64-bit integer.
#include "isa/floats.h"
#include "isa/lanewise.h"
#include "isa/small_floats.h"

namespace emulator {
namespace {

constexpr Type kF64{Type::kFloat, 64};

// result, source, shift
const Op* run_half_to_float(Warp& warp, const Op* op) {
  const u32 *from = warp.slot(op->words[1]), shift = op->words[2];
  alignas(64) u16 halves[kLanes];
  EACH_LANE(lane) halves[lane] = from[lane] >> shift;
  Slot values;
  widen<false>(halves, reinterpret_cast<float*>(values.lane), kLanes);
  write_lanes(warp.slot(op->words[0]), values, warp.mask);
  return op + 1;
}

// result, low value, high value, the largest magnitude's bits
template <bool kBfloat>
const Op* run_floats_to_halves(Warp& warp, const Op* op) {
  alignas(64) u16 halves[2][kLanes];
  const float limit = bits_as<float>(op->words[3]);
  for (u32 half = 0; half < 2; ++half) {
    const LaneReader<float> from(warp, op->words[1 + half]);
    alignas(64) float bounded[kLanes];
    EACH_LANE(lane) bounded[lane] = from[lane] > limit ? limit : from[lane] < -limit ? -limit : from[lane];
    narrow<kBfloat>(bounded, halves[half], kLanes);
  }
  Slot values;
  EACH_LANE(lane) values.lane[lane] = halves[0][lane] | u32(halves[1][lane]) << 16;
  write_lanes(warp.slot(op->words[0]), values, warp.mask);
  return op + 1;
}

Operand to_double(Instruction& in, Operand value, Type type) {
  return type.wide() ? value : computed(in, [](float a) { return double(a); }, {value});
}

Operand to_wide_integer(Instruction& in, Operand value, Type type) {
  if (type.wide()) return value;
  const Operand wide = in.temporary(true);
  emit_widening(in, wide, value, type.is_signed());
  return wide;
}

i64 least_of(Type type) { return type.is_signed() ? -(u64(1) << (type.bits - 1)) : 0; }
u64 most_of(Type type) { return ~u64(0) >> (64 - type.bits + type.is_signed()); }

Operand saturated(Instruction& in, Operand value, Type from, Type to) {
  const LaneFunction clamp = choose(
      from.is_signed(),
      [](i64 a, i64 least, u64 most) { return a < least                ? least
                                              : a > 0 && u64(a) > most ? i64(most)
                                                                       : a; },
      [](u64 a, i64, u64 most) { return a > most ? most : a; });
  return computed(in, clamp, {to_wide_integer(in, value, from), constant(least_of(to)), constant(most_of(to))});
}

void integer_to_integer(Instruction& in, Type to, Type from) {
  const Operand result = in.result();
  if (in.take("sat")) return in.emit_copy(result, saturated(in, in.extended(1, from), from, to), to.wide());
  if (to.bits < 32)
    return emit_field(in, result, from.bits < to.bits ? in.extended(1, from) : in.source(1, from), 0, to);
  if (to.wide() && !from.wide()) return emit_widening(in, result, in.extended(1, from), from.is_signed());
  in.emit_copy(result, in.extended(1, from), to.wide());
}

// cvt.pack.sat: two saturated integers, above which the third source's bits are shifted in.
void pack_integers(Instruction& in, Type to, Type from) {
  in.take("sat");
  in.take_type();
  const Operand parts[] = {saturated(in, in.source(2, from), from, to), saturated(in, in.source(1, from), from, to),
                           to.bits == 8 ? in.source(3, kU32) : constant(0)};
  in.emit_copy(in.result(0, kU32), emit_packing(in, parts, to.bits == 8 ? 3 : 2, to.bits), false);
}

Operand rounded_to_whole(Instruction& in, Operand value, Type type, int mode) {
  const LaneFunction functions[2][4] = {
      {[](float a) { return __builtin_rintf(a); }, [](float a) { return __builtin_truncf(a); },
       [](float a) { return __builtin_floorf(a); }, [](float a) { return __builtin_ceilf(a); }},
      {[](double a) { return __builtin_rint(a); }, [](double a) { return __builtin_trunc(a); },
       [](double a) { return __builtin_floor(a); }, [](double a) { return __builtin_ceil(a); }}};
  return computed(in, functions[type.wide()][mode], {value});
}

// The value is whole already. It saturates, and NaN gives 0, or the sign bit alone where either type has 64 bits.
void whole_to_integer(Instruction& in, Operand value, Type from, Type to) {
  in.take("sat");
  if (!from.wide() && to.bits == 32 && to.is_signed())
    return compute(in, [](float a) { return a != a         ? 0
                                            : a >= 0x1p31f ? INT32_MAX
                                                           : i32(a < -0x1p31f ? -0x1p31f : a); },
                   in.result(), {value});
  const auto convert = [](double a, i64 least, u64 most, u64 nan) {
    return a != a ? nan : a >= double(most) ? most : a <= double(least) ? u64(least) : a < 0 ? u64(i64(a)) : u64(a);
  };
  const u64 nan = from.wide() || to.wide() ? u64(1) << (to.bits - 1) : 0;
  const Operand wide =
      computed(in, convert, {to_double(in, value, from), constant(least_of(to)), constant(most_of(to)), constant(nan)});
  in.emit_copy(in.result(), wide, to.wide());
}

Operand rounded(Instruction& in, LaneFunction function, Operand value, Rounding rounding) {
  if (rounding) emit_rounding(in, rounding);
  const Operand result = computed(in, function, {value});
  if (rounding) emit_rounding(in, kNearest);
  return result;
}

LaneFunction integer_to_float(Type from, Type to) {
  if (to.wide())
    return by_integer(
        from, [](u32 a) { return double(a); }, [](i32 a) { return double(a); }, [](u64 a) { return double(a); },
        [](i64 a) { return double(a); });
  return by_integer(
      from, [](u32 a) { return float(a); }, [](i32 a) { return float(a); }, [](u64 a) { return float(a); },
      [](i64 a) { return float(a); });
}

// `values` are f32 or f64, lowest first.
void to_small_floats(Instruction& in, Operand* values, Type from, Type to, Rounding rounding) {
  const bool finite = in.take("satfinite"), bfloat = to.kind == Type::kBfloat;
  if (in.take("relu"))
    for (u32 i = 0; i < to.count; ++i) values[i] = computed(in, [](float a) { return a <= 0 ? 0 : a; }, {values[i]});
  const Operand result = in.result(0, kU32);
  if (to.is_half() && !from.wide() && rounding == kNearest)
    return in.emit(bfloat ? run_floats_to_halves<true> : run_floats_to_halves<false>, {result},
                   {values[0], values[to.count - 1]},
                   {!finite  ? 0x7f800000u
                    : bfloat ? 0x7f7f0000
                             : 0x477fe000});
  const auto encode = [](double a, u32 kind, u32 mode, u32 bounded) {
    return encode_small_float(a, Type::Kind(kind), Rounding(mode), bounded);
  };
  for (u32 i = 0; i < to.count; ++i)
    values[i] =
        computed(in, encode, {to_double(in, values[i], from), constant(to.kind), constant(rounding), constant(finite)});
  in.emit_copy(result, emit_packing(in, values, to.count, to.bits), false);
}

void to_tf32(Instruction& in, Operand value) {
  const int mode = in.need_one_of("rna rn rz");
  const auto round = [](u32 a, u32 bias, u32 to_even) {
    return (a & 0x7f800000) == 0x7f800000 ? a : (a + bias + (a >> 13 & to_even)) & ~0x1fffu;
  };
  constexpr u32 kBiases[] = {0x1000, 0xfff, 0};
  compute(in, round, in.result(), {value, constant(kBiases[mode]), constant(mode == 1)});
}

// Element `index` of the sources, counted from the lowest, as an f32 or f64.
Operand float_source(Instruction& in, Type from, u32 index, u32 count) {
  if (from.bits >= 32) return in.source(count - index, from);
  if (from.is_half()) return emit_half_to_float(in, in.source(1, from), index, from);
  return computed(in, [](u32 a, u32 shift, u32 kind) { return decode_eight_bit_float(a >> shift, Type::Kind(kind)); },
                  {in.source(1, from), constant(8 * index), constant(from.kind)});
}

}  // namespace

Operand emit_half_to_float(Instruction& in, Operand word, u32 which, Type type) {
  if (type.kind == Type::kBfloat)
    return computed(in, [](u32 a, u32 shift) { return a >> shift << 16; }, {word, constant(16 * which)});
  const Operand value = in.temporary();
  in.emit(run_half_to_float, {value}, {word}, {16 * which});
  return value;
}

bool decode_convert(Instruction& in) {
  if (in.name != "cvt") return false;
  const Type to = in.type, from = in.take_type();
  if (!to.kind || !from.kind) throw Unsupported{};
  if (to.is_integer() && from.is_integer()) {
    (in.take("pack") ? pack_integers : integer_to_integer)(in, to, from);
    return true;
  }
  if (to.kind == Type::kTf32) return to_tf32(in, in.source(1, from)), true;

  const Rounding rounding = take_rounding(in);
  const int whole_mode = in.take_one_of("rni rzi rmi rpi");
  const bool flushes = in.take("ftz"), saturates = !to.is_integer() && in.take("sat"), small = to.bits < 32;
  Type held = from.wide() ? kF64 : kF32;
  if (from.is_integer()) held = to.wide() || (small && (rounding || to.kind == Type::kBfloat)) ? kF64 : kF32;
  Operand values[2];
  for (u32 i = 0; i < to.count; ++i) {
    Operand value = from.is_integer() ? rounded(in, integer_to_float(from, held), in.extended(1, from), rounding)
                                      : float_source(in, from, i, to.count);
    if (flushes && !held.wide()) value = emit_flush(in, value);
    if (whole_mode >= 0) value = rounded_to_whole(in, value, held, whole_mode);
    if (saturates)
      value = computed(
          in,
          choose(
              held.wide(), [](double a) { return a > 0 ? (a < 1 ? a : 1) : 0; }, [](float a) { return saturate(a); }),
          {value});
    values[i] = value;
  }

  if (to.is_integer()) {
    whole_to_integer(in, values[0], held, to);
  } else if (small) {
    to_small_floats(in, values, held, to, rounding);
  } else if (to.wide()) {
    in.emit_copy(in.result(), to_double(in, values[0], held), true);
  } else {
    if (held.wide()) values[0] = rounded(in, [](double a) { return float(a); }, values[0], rounding);
    in.emit_copy(in.result(), held.wide() && flushes ? emit_flush(in, values[0]) : values[0], false);
  }
  return true;
}

}  // namespace emulator
