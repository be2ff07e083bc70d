// Integer arithmetic.
#include "isa/lanewise.h"

namespace emulator {
namespace {

using u128 = unsigned __int128;
using i128 = __int128;

// 64-bit sums work on the two slots as they lie, which is quicker than joining them.
template <bool kSubtract>
const Op* run_wide_sum(Warp& warp, const Op* op) {
  const u32 *a = warp.slot(op->words[1]), *b = warp.slot(op->words[2]);
  Slot low, high;
  EACH_LANE(lane) {
    const u32 x = a[lane], y = b[lane];
    low.lane[lane] = kSubtract ? x - y : x + y;
    high.lane[lane] =
        kSubtract ? a[lane + kLanes] - b[lane + kLanes] - (x < y) : a[lane + kLanes] + b[lane + kLanes] + (x + y < y);
  }
  u32* to = warp.slot(op->words[0]);
  const u32 mask = warp.mask;
  write_lanes(to, low, mask);
  write_lanes(to + kLanes, high, mask);
  return op + 1;
}

constexpr auto kAdd = [](u32 a, u32 b) { return a + b; };

void emit_sum(Instruction& in, bool wide, bool subtract, Operand result, Operand a, Operand b) {
  if (wide)
    in.emit(subtract ? run_wide_sum<true> : run_wide_sum<false>, {result}, {a, b});
  else
    compute(in, choose(subtract, [](u32 x, u32 y) { return x - y; }, kAdd), result, {a, b});
}

// add.cc, addc and their kin.
void emit_carried_sum(Instruction& in, bool subtract, Operand a, Operand b, bool carry_in, bool carry_out) {
  const Operand carry = carry_in ? in.carry_flag() : constant(0);
  const bool wide = in.type.wide();
  Operand next = kNoOperand;
  if (carry_out) {
    const LaneFunction carries[2][2] = {{[](u32 x, u32 y, u32 c) { return u32((u64(x) + y + c) >> 32); },
                                         [](u32 x, u32 y, u32 c) { return u32(x < u64(y) + c); }},
                                        {[](u64 x, u64 y, u32 c) { return u32((u128(x) + y + c) >> 64); },
                                         [](u64 x, u64 y, u32 c) { return u32(x < u128(y) + c); }}};
    next = computed(in, carries[wide][subtract], {a, b, carry});
  }
  const Operand partial = in.temporary(wide), wide_carry = in.temporary(true);
  emit_sum(in, wide, subtract, partial, a, b);
  emit_widening(in, wide_carry, carry, false);
  emit_sum(in, wide, subtract, in.result(), partial, wide_carry);
  if (carry_out) in.emit_copy(in.carry_flag(), next, false);
}

i32 saturate(i64 value) { return value > INT32_MAX ? INT32_MAX : value < INT32_MIN ? INT32_MIN : i32(value); }

bool decode_sum(Instruction& in) {
  const bool subtract = in.name[0] == 's', carry_in = in.name.size() == 4, carry_out = in.take("cc");
  if (in.type.count != 1) throw Unsupported{};
  if (in.take("sat"))
    return map_arguments(in, choose(
                                 subtract, [](i32 a, i32 b) { return saturate(i64(a) - b); },
                                 [](i32 a, i32 b) { return saturate(i64(a) + b); }));
  if (carry_in || carry_out)
    emit_carried_sum(in, subtract, in.source(1), in.source(2), carry_in, carry_out);
  else
    emit_sum(in, in.type.wide(), subtract, in.result(), in.source(1), in.source(2));
  return true;
}

enum Part { kLow, kHigh, kWhole };

LaneFunction product(Type type, Part part, bool of_24_bits) {
  if (of_24_bits) {
    const LaneFunction products[2][2] = {{[](u32 a, u32 b) { return (a & 0xffffff) * (b & 0xffffff); },
                                          [](u32 a, u32 b) { return u32(u64(a & 0xffffff) * (b & 0xffffff) >> 16); }},
                                         {[](i32 a, i32 b) { return (a << 8 >> 8) * (b << 8 >> 8); },
                                          [](i32 a, i32 b) { return i32(i64(a << 8 >> 8) * (b << 8 >> 8) >> 16); }}};
    return products[type.is_signed()][part == kHigh];
  }
  if (part == kLow || (part == kWhole && type.bits == 16))
    return choose(type.wide(), [](u64 a, u64 b) { return a * b; }, [](u32 a, u32 b) { return a * b; });
  if (part == kWhole)
    return choose(type.is_signed(), [](i32 a, i32 b) { return i64(a) * b; }, [](u32 a, u32 b) { return u64(a) * b; });
  if (type.bits == 16) return [](u32 a, u32 b) { return a * b >> 16; };
  return by_integer(
      type, [](u32 a, u32 b) { return u32(u64(a) * b >> 32); }, [](i32 a, i32 b) { return i32(i64(a) * b >> 32); },
      [](u64 a, u64 b) { return u64(u128(a) * b >> 64); }, [](i64 a, i64 b) { return i64(i128(a) * b >> 64); });
}

bool decode_product(Instruction& in) {
  const Part part = Part(in.need_one_of("lo hi wide"));
  const bool of_24_bits = in.name.ends_with("24"), carry_in = in.name == "madc", carry_out = in.take("cc");
  const LaneFunction multiply = product(in.type, part, of_24_bits);
  if (in.name[1] == 'u') return map_arguments(in, multiply, part != kLow);
  if (part == kLow && !in.type.wide() && !of_24_bits && !carry_in && !carry_out)
    return map_arguments(in, [](u32 a, u32 b, u32 c) { return a * b + c; });
  const Operand term = computed(in, multiply, {in.extended(1), in.extended(2)});
  const bool wide = multiply.wide_result;
  if (carry_in || carry_out)
    emit_carried_sum(in, false, term, in.source(3), carry_in, carry_out);
  else
    emit_sum(in, wide, false, in.result(0, wide ? kU64 : kU32), term, in.source(3));
  return true;
}

// Through doubles, which are exact here and which vectorise. Division by zero gives all ones.
u32 divide(u32 a, u32 b) { return b ? u32(double(a) / double(b)) : ~0u; }
i32 divide(i32 a, i32 b) { return b == 0 ? -1 : b == -1 ? -a : i32(double(a) / double(b)); }
u64 divide(u64 a, u64 b) { return b ? a / b : ~u64(0); }
i64 divide(i64 a, i64 b) { return b == 0 ? -1 : b == -1 ? -a : a / b; }

#define FOR_EACH_INTEGER(expression)                                                                           \
  by_integer(                                                                                                  \
      in.type, [](u32 a, u32 b) -> u32 { return expression; }, [](i32 a, i32 b) -> i32 { return expression; }, \
      [](u64 a, u64 b) -> u64 { return expression; }, [](i64 a, i64 b) -> i64 { return expression; })

template <bool kSigned, u32 kBits>
i32 element(u32 word, u32 index) {
  const u32 raised = word << (32 - kBits - index * kBits);
  return kSigned ? i32(raised) >> (32 - kBits) : i32(raised >> (32 - kBits));
}

template <bool kA, bool kB>
LaneFunction dot_product(bool of_four) {
  return choose(
      of_four,
      [](u32 a, u32 b, i32 c) {
        return c + element<kA, 8>(a, 0) * element<kB, 8>(b, 0) + element<kA, 8>(a, 1) * element<kB, 8>(b, 1) +
               element<kA, 8>(a, 2) * element<kB, 8>(b, 2) + element<kA, 8>(a, 3) * element<kB, 8>(b, 3);
      },
      [](u32 a, u32 b, i32 c) {
        return c + element<kA, 16>(a, 0) * element<kB, 8>(b, 0) + element<kA, 16>(a, 1) * element<kB, 8>(b, 1);
      });
}

bool decode_dot(Instruction& in) {
  const bool of_four = in.name == "dp4a", a_signed = in.type.is_signed(), b_signed = in.take_type().is_signed();
  Operand b = in.source(2);
  if (!of_four && in.need_one_of("lo hi")) b = computed(in, [](u32 word) { return word >> 16; }, {b});
  const auto make = a_signed ? (b_signed ? dot_product<true, true> : dot_product<true, false>)
                             : (b_signed ? dot_product<false, true> : dot_product<false, false>);
  compute(in, make(of_four), in.result(), {in.source(1), b, in.source(3)});
  return true;
}

}  // namespace

bool decode_integer(Instruction& in) {
  if (!in.type.is_integer()) return false;
  const Text name = in.name;
  if (name == "add" || name == "sub" || name == "addc" || name == "subc") return decode_sum(in);
  if (name == "mul" || name == "mad" || name == "madc" || name == "mul24" || name == "mad24") return decode_product(in);
  if (name == "dp4a" || name == "dp2a") return decode_dot(in);
  if (in.type.count != 1) return false;
  if (name == "div") return map_arguments(in, FOR_EACH_INTEGER(divide(a, b)), true);
  if (name == "rem") return map_arguments(in, FOR_EACH_INTEGER(a - divide(a, b) * b), true);
  if (name == "min") return map_arguments(in, FOR_EACH_INTEGER(a < b ? a : b), true);
  if (name == "max") return map_arguments(in, FOR_EACH_INTEGER(a > b ? a : b), true);
  if (name == "abs")
    return map_arguments(
        in, choose(in.type.wide(), [](i64 a) { return a < 0 ? -a : a; }, [](i32 a) { return a < 0 ? -a : a; }), true);
  if (name == "neg") {
    emit_sum(in, in.type.wide(), true, in.result(), constant(0), in.source(1));
  } else if (name == "sad") {
    const Operand distance = computed(in, FOR_EACH_INTEGER(a < b ? b - a : a - b), {in.extended(1), in.extended(2)});
    emit_sum(in, in.type.wide(), false, in.result(), distance, in.source(3));
  } else {
    return false;
  }
  return true;
}

}  // namespace emulator
