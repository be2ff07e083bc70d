// What the lanes of a warp do together: shfl, vote, match, redux and activemask.
#include "isa/lanewise.h"
#include "machine/flow.h"

namespace emulator {
namespace {

// What a lane gets from one that takes no part. It is NaN as f32 and as f16.
constexpr u32 kUndefined = 0x7fff7fff;

enum Shuffle { kUpward, kDownward, kButterfly, kIndexed };

// result, predicate, value, lane, clamp and segment, members
template <Shuffle kShuffle>
const Op* run_shuffle(Warp& warp, const Op* op) {
  if (lacks(warp, members_named(warp, op, op->words[5]))) return await_lanes(warp, op);
  const u32 *b = warp.slot(op->words[3]), *c = warp.slot(op->words[4]), mask = warp.mask;
  Slot offered, sources, values;
  fill_lanes(offered, kUndefined);
  write_lanes(offered, warp.slot(op->words[2]), mask);
  const u32 in_range = lanes_where([&](u32 lane) {
    const i32 self = lane, distance = b[lane] & 31, segment = c[lane] >> 8 & 31;
    const i32 bound = (self & segment) | (c[lane] & 31 & ~segment);
    const i32 source = kShuffle == kUpward      ? self - distance
                       : kShuffle == kDownward  ? self + distance
                       : kShuffle == kButterfly ? self ^ distance
                                                : (self & segment) | (distance & ~segment);
    const bool valid = kShuffle == kUpward ? source >= bound : source <= bound;
    sources.lane[lane] = valid ? source : self;
    return valid;
  });
#if defined(__AVX512F__)
  for (u32 at = 0; at < kLanes; at += 16)
    _mm512_store_si512(values.lane + at,
                       _mm512_permutex2var_epi32(_mm512_load_si512(offered.lane), _mm512_load_si512(sources.lane + at),
                                                 _mm512_load_si512(offered.lane + 16)));
#else
  EACH_LANE(lane) values.lane[lane] = offered.lane[sources.lane[lane]];
#endif
  write_lanes(warp.slot(op->words[0]), values, mask);
  warp.set_predicate(op->words[1], in_range);
  return op + 1;
}

// Calls `visit` with each set of running lanes that name each other.
template <class Visit>
const Op* for_each_group(Warp& warp, const Op* op, Operand members, Visit visit) {
  if (lacks(warp, members_named(warp, op, members))) return await_lanes(warp, op);
  const u32 running = warp.mask;
  for (u32 left = running; left; left &= ~warp.mask) {
    warp.mask = warp.slot(members)[first_lane(left)] & left;
    visit(warp.mask);
  }
  warp.mask = running;
  return op + 1;
}

void broadcast(const Warp& warp, Operand to, u32 value) {
  Slot values;
  fill_lanes(values, value);
  write_lanes(warp.slot(to), values, warp.mask);
}

enum Vote : u32 { kAll, kAny, kUniform, kBallot };

// result, predicate, members, kind
const Op* run_vote(Warp& warp, const Op* op) {
  return for_each_group(warp, op, op->words[2], [&](u32 group) {
    const u32 yes = warp.predicate(op->words[1]) & group, kind = op->words[3];
    const bool passes = kind == kAny ? yes : yes == group || (kind == kUniform && !yes);
    if (kind == kBallot)
      broadcast(warp, op->words[0], yes);
    else
      warp.set_predicate(op->words[0], passes ? kAllLanes : 0);
  });
}

// result, predicate, low words, high words, members, whether all must match
const Op* run_match(Warp& warp, const Op* op) {
  return for_each_group(warp, op, op->words[4], [&](u32 group) {
    const u32 *low = warp.slot(op->words[2]), *high = warp.slot(op->words[3]);
    Slot matches{};
    for (u32 left = group; left;) {
      const u32 x = low[first_lane(left)], y = high[first_lane(left)];
      const u32 same = group & lanes_where([&](u32 lane) { return (low[lane] == x) & (high[lane] == y); });
      Slot value;
      fill_lanes(value, op->words[5] && same != group ? 0 : same);
      blend_lanes(matches, value, same);
      left &= ~same;
    }
    write_lanes(warp.slot(op->words[0]), matches, group);
    warp.set_predicate(op->words[1], matches.lane[first_lane(group)] == group ? kAllLanes : 0);
  });
}

// result, value, members, the operation's identity
template <class Combine>
const Op* run_reduce(Warp& warp, const Op* op) {
  return for_each_group(warp, op, op->words[2], [&](u32 group) {
    u32 total = op->words[3];
    Slot values;
    fill_lanes(values, total);
    write_lanes(values, warp.slot(op->words[1]), group);
    for (u32 lane = 0; lane < kLanes; ++lane) total = Combine{}(total, values.lane[lane]);
    broadcast(warp, op->words[0], total);
  });
}

template <class Combine>
void emit_reduction(Instruction& in, u32 identity, Combine) {
  in.emit(run_reduce<Combine>, {in.result()}, {in.source(1), in.source(2)}, {identity});
}

void decode_redux(Instruction& in) {
  if (!in.type.is_integer()) throw Unsupported{};
  const bool is_signed = in.type.is_signed();
  switch (in.need_one_of("add and or xor min max")) {
    case 0:
      return emit_reduction(in, 0, [](u32 a, u32 b) { return a + b; });
    case 1:
      return emit_reduction(in, ~0u, [](u32 a, u32 b) { return a & b; });
    case 2:
      return emit_reduction(in, 0, [](u32 a, u32 b) { return a | b; });
    case 3:
      return emit_reduction(in, 0, [](u32 a, u32 b) { return a ^ b; });
    case 4:
      if (is_signed) return emit_reduction(in, INT32_MAX, [](i32 a, i32 b) { return a < b ? a : b; });
      return emit_reduction(in, ~0u, [](u32 a, u32 b) { return a < b ? a : b; });
    default:
      if (is_signed) return emit_reduction(in, INT32_MIN, [](i32 a, i32 b) { return a > b ? a : b; });
      return emit_reduction(in, 0, [](u32 a, u32 b) { return a > b ? a : b; });
  }
}

const Op* run_active_mask(Warp& warp, const Op* op) {
  broadcast(warp, op->words[0], warp.mask);
  return op + 1;
}

Operand optional_predicate(Instruction& in) {
  const Operand named = in.second_result();
  return named == kNoOperand ? in.temporary_predicate() : named;
}

}  // namespace

bool decode_collective(Instruction& in) {
  if (in.name == "activemask") return in.emit(run_active_mask, {in.result()}, {}), true;
  if (in.name != "shfl" && in.name != "vote" && in.name != "match" && in.name != "redux") return false;
  in.need_one_of("sync");
  if (in.name == "shfl") {
    constexpr Handler kShuffles[] = {run_shuffle<kUpward>, run_shuffle<kDownward>, run_shuffle<kButterfly>,
                                     run_shuffle<kIndexed>};
    in.emit(kShuffles[in.need_one_of("up down bfly idx")], {in.result(), optional_predicate(in)},
            {in.source(1), in.source(2), in.source(3), in.source(4)});
  } else if (in.name == "vote") {
    in.emit(run_vote, {in.result()}, {in.source(1, kPredicate), in.source(2, kU32)},
            {u32(in.need_one_of("all any uni ballot"))});
  } else if (in.name == "match") {
    const Operand value = in.source(1);
    in.emit(run_match, {in.result(0, kU32), optional_predicate(in)},
            {value, value + (in.type.wide() ? kSlotBytes : 0), in.source(2, kU32)}, {u32(in.need_one_of("any all"))});
  } else {
    decode_redux(in);
  }
  return true;
}

}  // namespace emulator
