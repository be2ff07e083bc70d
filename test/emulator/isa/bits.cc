// Logic, shifts and bit fields.
#include "isa/lanewise.h"

namespace emulator {
namespace {

enum Logic : u32 { kAnd, kOr, kXor };

template <Logic kLogic>
u32 combine(u32 a, u32 b) {
  return kLogic == kAnd ? a & b : kLogic == kOr ? a | b : a ^ b;
}

template <Logic kLogic>
const Op* run_predicate_logic(Warp& warp, const Op* op) {
  warp.set_predicate(op->words[0], combine<kLogic>(warp.predicate(op->words[1]), warp.predicate(op->words[2])));
  return op + 1;
}

template <Logic kLogic, u32 kSlots>
const Op* run_logic(Warp& warp, const Op* op) {
  u32* to = warp.slot(op->words[0]);
  const u32 *a = warp.slot(op->words[1]), *b = warp.slot(op->words[2]), mask = warp.mask;
  for (u32 at = 0; at < kSlots * kLanes; at += kLanes) {
    Slot values;
    EACH_LANE(lane) values.lane[lane] = combine<kLogic>((a + at)[lane], (b + at)[lane]);
    write_lanes(to + at, values, mask);
  }
  return op + 1;
}

template <Logic kLogic>
bool decode_logic(Instruction& in, Operand b) {
  const Handler run = in.type.kind == Type::kPredicate ? run_predicate_logic<kLogic>
                      : in.type.wide()                 ? run_logic<kLogic, 2>
                                                       : run_logic<kLogic, 1>;
  in.emit(run, {in.result()}, {in.source(1), b});
  return true;
}

u32 pick(u32 where, u32 if_set, u32 if_clear) { return (where & if_set) | (~where & if_clear); }

const Op* run_lop3(Warp& warp, const Op* op) {
  const u32 *a = warp.slot(op->words[1]), *b = warp.slot(op->words[2]), *c = warp.slot(op->words[3]);
  const u32 table = op->words[4];
  const auto pair = [=](u32 at, u32 word) { return pick(word, -(table >> (at + 1) & 1), -(table >> at & 1)); };
  Slot values;
  EACH_LANE(lane) {
    values.lane[lane] = pick(a[lane], pick(b[lane], pair(6, c[lane]), pair(4, c[lane])),
                             pick(b[lane], pair(2, c[lane]), pair(0, c[lane])));
  }
  write_lanes(warp.slot(op->words[0]), values, warp.mask);
  return op + 1;
}

bool decode_lop3(Instruction& in) {
  // The tables that unpack quantized weights have handlers of their own.
  const u32 table = in.literal(4) & 0xff;
  const Words sources{in.source(1), in.source(2), in.source(3)};
  if (table == 0xea)
    compute(in, [](u32 a, u32 b, u32 c) { return (a & b) | c; }, in.result(), sources);
  else if (table == 0xf8)
    compute(in, [](u32 a, u32 b, u32 c) { return a | (b & c); }, in.result(), sources);
  else
    in.emit(run_lop3, {in.result()}, sources, {table});
  return true;
}

#if defined(__AVX512BW__)
const Op* run_permute(Warp& warp, const Op* op) {
  using Words = u32 __attribute__((vector_size(64)));
  const auto read = [&](u32 word, u32 at) { return _mm512_load_si512(warp.slot(op->words[word]) + at); };
  const Words own_word = Words(_mm512_set4_epi32(0x0c0c0c0c, 0x08080808, 0x04040404, 0));
  Slot values;
  for (u32 at = 0; at < kLanes; at += 16) {
    // Each selector's nibble goes to the top of its byte.
    const Words pairs = Words(_mm512_shuffle_epi8(read(3, at), __m512i(own_word + 0x01010000)));
    const Words selectors = (pairs << 4 & 0x00f000f0) | (pairs & 0xf000f000);
    const __m512i indices = __m512i((selectors >> 4 & 0x03030303) | own_word);
    const __m512i bytes = _mm512_mask_shuffle_epi8(_mm512_shuffle_epi8(read(1, at), indices),
                                                   _mm512_movepi8_mask(__m512i(selectors << 1)), read(2, at), indices);
    _mm512_store_si512(values.lane + at, _mm512_mask_mov_epi8(bytes, _mm512_movepi8_mask(__m512i(selectors)),
                                                              _mm512_movm_epi8(_mm512_movepi8_mask(bytes))));
  }
  write_lanes(warp.slot(op->words[0]), values, warp.mask);
  return op + 1;
}
#else
u32 permuted_byte(u32 a, u32 b, u32 selector) {
  const u32 byte = (selector & 4 ? b : a) >> (selector & 3) * 8 & 0xff;
  return selector & 8 ? (byte & 0x80 ? 0xff : 0) : byte;
}

const Handler run_permute = LaneFunction([](u32 a, u32 b, u32 c) {
                              return permuted_byte(a, b, c) | permuted_byte(a, b, c >> 4) << 8 |
                                     permuted_byte(a, b, c >> 8) << 16 | permuted_byte(a, b, c >> 12) << 24;
                            }).run;
#endif

bool decode_prmt(Instruction& in) {
  constexpr u64 kModeSelectors[] = {0x6543'5432'4321'3210, 0x0123'7012'6701'5670, 0x3333'2222'1111'0000,
                                    0x3333'3222'3211'3210, 0x3210'2210'1110'0000, 0x3232'1010'3232'1010};
  const int mode = in.take_one_of("f4e b4e rc8 ecl ecr rc16");
  Operand selector = in.source(3);
  if (mode >= 0)
    selector = computed(in, [](u64 table, u32 c) { return u32(table >> (c & 3) * 16); },
                        {constant(kModeSelectors[mode]), selector});
  in.emit(run_permute, {in.result()}, {in.source(1), in.source(2), selector});
  return true;
}

template <class T>
T shift_left(T a, u32 count) {
  return count < sizeof(T) * 8 ? T(a << count % (sizeof(T) * 8)) : 0;
}

template <class T>
T shift_right(T a, u32 count) {
  constexpr u32 kLast = sizeof(T) * 8 - 1;
  const T shifted = a >> (count < kLast ? count : kLast);
  return std::is_signed_v<T> || count <= kLast ? shifted : 0;
}

bool decode_shift(Instruction& in) {
  const bool left = in.name == "shl";
  const LaneFunction shift =
      left
          ? choose(
                in.type.wide(), [](u64 a, u32 n) { return shift_left(a, n); },
                [](u32 a, u32 n) { return shift_left(a, n); })
          : by_integer(
                in.type, [](u32 a, u32 n) { return shift_right(a, n); }, [](i32 a, u32 n) { return shift_right(a, n); },
                [](u64 a, u32 n) { return shift_right(a, n); }, [](i64 a, u32 n) { return shift_right(a, n); });
  compute(in, shift, in.result(), {left ? in.source(1) : in.extended(1), in.source(2)});
  return true;
}

Operand limited_count(Instruction& in, u32 index, bool clamp) {
  return computed(
      in, choose(clamp, [](u32 n) { return n < 32 ? n : 32; }, [](u32 n) { return n & 31; }), {in.source(index)});
}

bool decode_funnel(Instruction& in) {
  const LaneFunction shift = choose(
      in.need_one_of("l r"), [](u32 a, u32 b, u32 n) { return shift_right(a, n) | shift_left(b, 32 - n); },
      [](u32 a, u32 b, u32 n) { return shift_left(b, n) | shift_right(a, 32 - n); });
  const Operand count = limited_count(in, 3, in.need_one_of("wrap clamp"));
  compute(in, shift, in.result(), {in.source(1), in.source(2), count});
  return true;
}

template <class T>
T extract(T a, u32 position, u32 length) {
  using Unsigned = std::make_unsigned_t<T>;
  position &= 0xff, length &= 0xff;
  const Unsigned beyond = shift_left(~Unsigned(0), length);
  const Unsigned field = shift_right(a, position) & ~beyond;
  const bool negative = std::is_signed_v<T> && length && (shift_right(a, position + length - 1) & 1);
  return negative ? field | beyond : field;
}

template <class T>
T insert(T field, T into, u32 position, u32 length) {
  const T where = shift_left(T(~shift_left(~T(0), length & 0xff)), position & 0xff);
  return (into & ~where) | (shift_left(field, position & 0xff) & where);
}

u32 leading_zeros(u64 a, u32 bits) { return a ? __builtin_clzll(a) - (64 - bits) : bits; }

u64 reverse(u64 a) {
  a = __builtin_bswap64(a);
  a = (a >> 4 & 0x0f0f0f0f0f0f0f0f) | (a & 0x0f0f0f0f0f0f0f0f) << 4;
  a = (a >> 2 & 0x3333333333333333) | (a & 0x3333333333333333) << 2;
  return (a >> 1 & 0x5555555555555555) | (a & 0x5555555555555555) << 1;
}

bool decode_bfind(Instruction& in) {
  const LaneFunction find = by_integer(
      in.type, [](u32 a) { return 31 - leading_zeros(a, 32); },
      [](i32 a) { return 31 - leading_zeros(a < 0 ? ~a : a, 32); }, [](u64 a) { return 63 - leading_zeros(a, 64); },
      [](i64 a) { return 63 - leading_zeros(a < 0 ? ~a : a, 64); });
  if (!in.take("shiftamt")) return map_arguments(in, find);
  compute(in, [](u32 at, u32 top) { return at == ~0u ? at : top - at; }, in.result(0, kU32),
          {computed(in, find, {in.source(1)}), constant(in.type.bits - 1)});
  return true;
}

constexpr auto kFindNthSet = [](u32 mask, u32 base, i32 offset) {
  if (offset == 0) return base < 32 && mask >> base & 1 ? base : ~0u;
  const i32 step = offset > 0 ? 1 : -1;
  for (u32 at = base; at < 32; at += step)
    if (mask >> at & 1 && (offset -= step) == 0) return at;
  return ~0u;
};

}  // namespace

bool decode_bits(Instruction& in) {
  const Text name = in.name;
  const bool wide = in.type.wide();
  if (name == "and") return decode_logic<kAnd>(in, in.source(2));
  if (name == "or") return decode_logic<kOr>(in, in.source(2));
  if (name == "xor") return decode_logic<kXor>(in, in.source(2));
  if (name == "not") return decode_logic<kXor>(in, constant(~u64(0)));
  if (name == "shl" || name == "shr") return decode_shift(in);
  if (name == "lop3") return decode_lop3(in);
  if (name == "prmt") return decode_prmt(in);
  if (name == "shf") return decode_funnel(in);
  if (name == "bfind") return decode_bfind(in);
  if (name == "fns") return map_arguments(in, kFindNthSet);
  if (name == "cnot")
    return map_arguments(in, choose(wide, [](u64 a) { return u64(!a); }, [](u32 a) { return u32(!a); }), true);
  if (name == "popc")
    return map_arguments(
        in, choose(wide, [](u64 a) { return __builtin_popcountll(a); }, [](u32 a) { return __builtin_popcount(a); }));
  if (name == "clz")
    return map_arguments(
        in, choose(wide, [](u64 a) { return leading_zeros(a, 64); }, [](u32 a) { return leading_zeros(a, 32); }));
  if (name == "brev")
    return map_arguments(in,
                         choose(wide, [](u64 a) { return reverse(a); }, [](u32 a) { return u32(reverse(a) >> 32); }));
  if (name == "bfe")
    return map_arguments(in, by_integer(
                                 in.type, [](u32 a, u32 at, u32 n) { return extract(a, at, n); },
                                 [](i32 a, u32 at, u32 n) { return extract(a, at, n); },
                                 [](u64 a, u32 at, u32 n) { return extract(a, at, n); },
                                 [](i64 a, u32 at, u32 n) { return extract(a, at, n); }));
  if (name == "bfi")
    return map_arguments(in, choose(
                                 wide, [](u64 a, u64 b, u32 at, u32 n) { return insert(a, b, at, n); },
                                 [](u32 a, u32 b, u32 at, u32 n) { return insert(a, b, at, n); }));
  if (name != "bmsk" && name != "szext") return false;
  const bool clamp = in.need_one_of("wrap clamp");
  if (name == "bmsk")
    compute(in, [](u32 at, u32 n) { return insert(~0u, 0u, at, n); }, in.result(),
            {limited_count(in, 1, clamp), limited_count(in, 2, clamp)});
  else
    compute(in,
            choose(
                in.type.is_signed(), [](i32 a, u32 n) { return extract(a, 0, n); },
                [](u32 a, u32 n) { return extract(a, 0, n); }),
            in.result(), {in.source(1), limited_count(in, 2, clamp)});
  return true;
}

}  // namespace emulator
