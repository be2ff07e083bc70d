// setp, set, selp, slct and testp.
#include "isa/lanewise.h"

namespace emulator {
namespace {

// Every comparison is one of these, perhaps with its sources swapped or its answer flipped.
enum Test : u32 { kEqual, kLess, kAtMost, kDiffers, kOrdered };

template <class T, Test kTest>
const Op* run_compare(Warp& warp, const Op* op) {
  const LaneReader<T> a(warp, op->words[1]), b(warp, op->words[2]);
  const u32 holds = lanes_where([&](u32 lane) -> bool {
    const T x = a[lane], y = b[lane];
    if constexpr (kTest == kEqual)
      return x == y;
    else if constexpr (kTest == kLess)
      return x < y;
    else if constexpr (kTest == kAtMost)
      return x <= y;
    else if constexpr (kTest == kDiffers)
      return (x < y) | (x > y);
    else
      return (x == x) & (y == y);
  });
  warp.set_predicate(op->words[0], holds ^ op->words[3]);
  return op + 1;
}

template <class T>
Handler comparison(Test test) {
  if (test == kEqual) return run_compare<T, kEqual>;
  if (test == kLess) return run_compare<T, kLess>;
  if (test == kAtMost) return run_compare<T, kAtMost>;
  if constexpr (std::is_floating_point_v<T>)
    return test == kDiffers ? run_compare<T, kDiffers> : run_compare<T, kOrdered>;
  return nullptr;
}

// The table has a bit for each of the four pairs of inputs.
const Op* run_combine(Warp& warp, const Op* op) {
  const u32 a = warp.predicate(op->words[1]), b = warp.predicate(op->words[2]), table = op->words[3];
  const auto entry = [=](u32 at) { return -(table >> at & 1); };
  warp.set_predicate(op->words[0],
                     (~a & ~b & entry(0)) | (~a & b & entry(1)) | (a & ~b & entry(2)) | (a & b & entry(3)));
  return op + 1;
}

template <u32 kSlots>
const Op* run_select(Warp& warp, const Op* op) {
  u32* to = warp.slot(op->words[0]);
  const u32 *a = warp.slot(op->words[1]), *b = warp.slot(op->words[2]);
  const u32 chosen = warp.predicate(op->words[3]), mask = warp.mask;
  for (u32 at = 0; at < kSlots * kLanes; at += kLanes) {
    Slot values;
    write_lanes(values, b + at, kAllLanes);
    blend_lanes(values, a + at, chosen);
    write_lanes(to + at, values, mask);
  }
  return op + 1;
}

class Comparison {
 public:
  Comparison(Instruction& in, Type type) : in_(in), type_(type) {
    static constexpr Form kForms[] = {
        {kEqual, 0, 0},  {kDiffers, 0, 0}, {kLess, 0, 0},   {kAtMost, 0, 0}, {kLess, 1, 0},    {kAtMost, 1, 0},
        {kLess, 0, 0},   {kAtMost, 0, 0},  {kLess, 1, 0},   {kAtMost, 1, 0}, {kDiffers, 0, 1}, {kEqual, 0, 1},
        {kAtMost, 1, 1}, {kLess, 1, 1},    {kAtMost, 0, 1}, {kLess, 0, 1},   {kOrdered, 0, 0}, {kOrdered, 0, 1}};
    form_ = kForms[in.need_one_of("eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu num nan")];
    if (type.is_integer() && form_.test == kDiffers) form_ = {kEqual, false, true};
    logic_ = in.take_one_of("and or xor");
    flushes_ = in.take("ftz") && type.bits == 32;
  }

  void emit(Operand result, u32 half, bool flipped) {
    const Handler run = type_.is_half() ? comparison<float>(form_.test)
                        : type_.kind == Type::kFloat
                            ? (type_.wide() ? comparison<double> : comparison<float>)(form_.test)
                        : type_.is_signed() ? (type_.wide() ? comparison<i64> : comparison<i32>)(form_.test)
                                            : (type_.wide() ? comparison<u64> : comparison<u32>)(form_.test);
    const Operand holds = logic_ < 0 ? result : in_.temporary_predicate();
    in_.emit(run, {holds}, {side(form_.swapped ? 2 : 1, half), side(form_.swapped ? 1 : 2, half)},
             {form_.flipped != flipped ? kAllLanes : 0});
    constexpr u32 kTables[] = {0b1000, 0b1110, 0b0110};
    if (logic_ >= 0) in_.emit(run_combine, {result}, {holds, in_.source(3, kPredicate)}, {kTables[logic_]});
  }

 private:
  struct Form {
    Test test;
    bool swapped, flipped;
  };

  Operand side(u32 index, u32 half) {
    if (type_.is_half()) return emit_half_to_float(in_, in_.source(index, type_), half, type_);
    return flushes_ ? emit_flush(in_, in_.source(index, type_)) : in_.extended(index, type_);
  }

  Instruction& in_;
  Type type_;
  Form form_;
  int logic_;
  bool flushes_;
};

void decode_setp(Instruction& in) {
  Comparison comparison(in, in.type);
  const Operand first = in.result(0, kPredicate), second = in.second_result();
  if (second == kNoOperand) return comparison.emit(first, 0, false);
  // Either result may also be the third source.
  const Operand held = in.temporary_predicate();
  const bool packed = in.type.count == 2;
  comparison.emit(held, packed, !packed);
  comparison.emit(first, 0, false);
  in.emit(run_combine, {second}, {held, held}, {0b1000});
}

void decode_set(Instruction& in) {
  const Type from = in.take_type(), to = in.type;
  Comparison comparison(in, from);
  const u32 truth = to.is_integer() ? ~0u : to.bits == 32 ? 0x3f800000 : to.kind == Type::kBfloat ? 0x3f80 : 0x3c00;
  Operand values[2];
  for (u32 half = 0; half < from.count; ++half) {
    const Operand holds = in.temporary_predicate();
    comparison.emit(holds, half, false);
    in.emit(run_select<1>, {values[half] = in.temporary()}, {constant(truth), constant(0), holds});
  }
  in.emit_copy(in.result(), emit_packing(in, values, from.count, 16), false);
}

void emit_selection(Instruction& in, Operand chosen) {
  in.emit(in.type.wide() ? run_select<2> : run_select<1>, {in.result()}, {in.source(1), in.source(2), chosen});
}

void decode_slct(Instruction& in) {
  const Type by = in.take_type();
  const Operand sign = in.take("ftz") ? emit_flush(in, in.source(3, by)) : in.source(3, by),
                chosen = in.temporary_predicate();
  in.emit((by.is_integer() ? comparison<i32> : comparison<float>)(kAtMost), {chosen}, {constant(0), sign}, {0});
  emit_selection(in, chosen);
}

void decode_testp(Instruction& in) {
  // Each class is a range of magnitudes, as bits. PTX counts zero as normal.
  const u64 least_normal = u64(1) << (in.type.wide() ? 52 : 23),
            infinity = (in.type.wide() ? 2047 : 255) * least_normal;
  const u64 ranges[][2] = {{0, infinity - 1},       {infinity, infinity},         {0, infinity},
                           {infinity + 1, ~u64(0)}, {least_normal, infinity - 1}, {1, least_normal - 1}};
  const int kind = in.need_one_of("finite infinite number notanumber normal subnormal");
  const Operand magnitude =
      computed(in,
               choose(
                   in.type.wide(), [](u64 a) { return a << 1 >> 1; }, [](u32 a) { return u64(a << 1 >> 1); }),
               {in.source(1)});
  compute(in, [](u64 a, u64 low, u64 high, u32 or_zero) { return (a >= low && a <= high) || (or_zero && !a); },
          in.result(0, kPredicate),
          {magnitude, constant(ranges[kind][0]), constant(ranges[kind][1]), constant(kind == 4)});
}

}  // namespace

bool decode_compare(Instruction& in) {
  if (in.name == "setp")
    decode_setp(in);
  else if (in.name == "selp")
    emit_selection(in, in.source(3, kPredicate));
  else if (in.name == "set")
    decode_set(in);
  else if (in.name == "slct")
    decode_slct(in);
  else if (in.name == "testp")
    decode_testp(in);
  else
    return false;
  return true;
}

}  // namespace emulator
