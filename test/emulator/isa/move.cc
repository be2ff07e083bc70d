// mov and cvta, and the small operations that other instructions are built from.
#include "isa/lanewise.h"

namespace emulator {
namespace {

template <u32 kSlots>
const Op* run_copy(Warp& warp, const Op* op) {
  u32* to = warp.slot(op->words[0]);
  const u32* from = warp.slot(op->words[1]);
  for (u32 i = 0; i < kSlots; ++i) write_lanes(to + i * kLanes, from + i * kLanes, warp.mask);
  return op + 1;
}

const Op* run_flip(Warp& warp, const Op* op) {
  warp.set_predicate(op->words[0], warp.predicate(op->words[1]) ^ op->words[2]);
  return op + 1;
}

const Op* run_join(Warp& warp, const Op* op) {
  Slot high;
  write_lanes(high, warp.slot(op->words[2]), kAllLanes);
  write_lanes(warp.slot(op->words[0]), warp.slot(op->words[1]), warp.mask);
  write_lanes(warp.slot(op->words[0]) + kLanes, high, warp.mask);
  return op + 1;
}

const Op* run_clock(Warp& warp, const Op* op) {
  const u64 now = monotonic_nanoseconds() * op->words[1];
  Slot words;
  for (u32 half = 0; half < 2; ++half) {
    fill_lanes(words, u32(now >> 32 * half));
    write_lanes(warp.slot(op->words[0]) + half * kLanes, words, warp.mask);
  }
  return op + 1;
}

bool decode_clock(Instruction& in) {
  constexpr u32 kCyclesPerNanosecond = 2;
  const Text name = in.argument(1).name;
  const bool is_timer = name.starts_with("%globaltimer");
  if (!is_timer && !name.starts_with("%clock")) return false;
  const Operand now = in.temporary(true);
  in.emit(run_clock, {now}, {}, {is_timer ? 1 : kCyclesPerNanosecond});
  in.emit_copy(in.result(), now + (name.ends_with("_hi") ? kSlotBytes : 0), in.type.wide());
  return true;
}

void decode_unpack(Instruction& in) {
  const Operand whole = in.source(1);
  const Type part{Type::kUnsigned, u8(in.type.bits / in.length(0))};
  for (u32 i = 0; i < in.length(0); ++i) {
    const u32 position = i * part.bits;
    const Operand to = in.result(in.item(0, i), part), word = whole + position / 32 * kSlotBytes;
    if (position % 32 == 0)
      in.emit_copy(to, word, false);
    else
      emit_field(in, to, word, position % 32, part);
  }
}

void decode_pack(Instruction& in) {
  const u32 count = in.length(1), bits = in.type.bits / count;
  if (count > 4) throw Unsupported{};
  Operand parts[4];
  for (u32 i = 0; i < count; ++i) parts[i] = in.source(in.item(1, i), kU32);
  if (!in.type.wide()) return in.emit_copy(in.result(), emit_packing(in, parts, count, bits), false);
  in.emit(run_join, {in.result()},
          {emit_packing(in, parts, count / 2, bits), emit_packing(in, parts + count / 2, count / 2, bits)});
}

void decode_mov(Instruction& in) {
  if (in.type.kind == Type::kPredicate) return in.emit(run_flip, {in.result()}, {in.source(1)}, {0});
  if (in.length(0) > 1) return decode_unpack(in);
  if (in.length(1) > 1) return decode_pack(in);
  if (!decode_clock(in)) in.emit_copy(in.result(), in.source(1), in.type.wide());
}

void decode_cvta(Instruction& in) {
  const bool to_space = in.take("to");
  const Space space = in.take_space();
  if (!in.type.wide()) throw Unsupported{};
  if (space == Space::kGlobal) return in.emit_copy(in.result(), in.source(1), true);
  in.emit(run_join, {in.result()}, {in.source(1), constant(to_space ? 0 : window_of(space))});
}

void decode_isspacep(Instruction& in) {
  const Space space = in.take_space();
  const Operand result = in.result(0, kPredicate), high = in.source(1, kU64) + kSlotBytes;
  if (space == Space::kGlobal)
    compute(in, [](u32 word) { return word < window_of(Space::kShared); }, result, {high});
  else
    compute(in, [](u32 word, u32 window) { return word == window; }, result, {high, constant(window_of(space))});
}

}  // namespace

void compute(Instruction& in, LaneFunction function, Operand result, const Words& sources) {
  if (sources.count != function.sources) throw Unsupported{};
  in.emit(function.run, {result}, sources);
}

Operand computed(Instruction& in, LaneFunction function, const Words& sources) {
  const Operand result = in.temporary(function.wide_result);
  compute(in, function, result, sources);
  return result;
}

bool map_arguments(Instruction& in, LaneFunction function, bool extend) {
  Words sources;
  for (u32 i = 1; i < in.argument_count(); ++i) sources.add(extend ? in.extended(i) : in.source(i));
  compute(in, function, in.result(0, function.wide_result ? kU64 : kU32), sources);
  return true;
}

Handler copy_handler(bool wide) { return wide ? run_copy<2> : run_copy<1>; }

Operand emit_negation(Instruction& in, Operand predicate) {
  const Operand flipped = in.temporary_predicate();
  in.emit(run_flip, {flipped}, {predicate}, {kAllLanes});
  return flipped;
}

Operand emit_offset(Instruction& in, Operand wide, u64 offset) {
  return computed(in, [](u64 a, u64 b) { return a + b; }, {wide, constant(offset)});
}

void emit_widening(Instruction& in, Operand wide, Operand word, bool is_signed) {
  if (is_signed)
    compute(in, [](i32 a) { return i64(a); }, wide, {word});
  else
    in.emit(run_join, {wide}, {word, constant(0)});
}

void emit_field(Instruction& in, Operand to, Operand word, u32 position, Type field) {
  const LaneFunction cut = choose(
      field.is_signed(), [](u32 a, u32 up, u32 down) { return i32(a << up) >> down; },
      [](u32 a, u32 up, u32 down) { return a << up >> down; });
  compute(in, cut, to, {word, constant(32 - position - field.bits), constant(32 - field.bits)});
}

Operand emit_packing(Instruction& in, const Operand* values, u32 count, u32 bits) {
  Operand word = values[0];
  for (u32 i = 1; i < count; ++i)
    word = computed(in, [](u32 low, u32 high, u32 shift) { return (low & ~(~0u << shift)) | high << shift; },
                    {word, values[i], constant(i * bits)});
  return word;
}

bool decode_move(Instruction& in) {
  if (in.name == "mov")
    decode_mov(in);
  else if (in.name == "cvta")
    decode_cvta(in);
  else if (in.name == "isspacep")
    decode_isspacep(in);
  else
    return false;
  return true;
}

}  // namespace emulator
