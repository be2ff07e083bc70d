// ld and st in every space. They move whole words; parts of words are cut and joined by separate operations.
#include "isa/spaces.h"

namespace emulator {
namespace {

constexpr u32 words_in(u32 bytes) { return (bytes + 3) / 4; }

template <u32 kBytes>
[[gnu::always_inline]] inline void gather(const Span& span, Slot* values) {
  const u32* offsets = span.offsets;
#if defined(__AVX512F__)
  if constexpr (kBytes == 16) {
    for (u32 at = 0; at < kLanes; at += 16) {
      const auto piece = [&](u32 lane) {
        return _mm_load_ps(reinterpret_cast<const float*>(span.base + offsets[at + lane]));
      };
      __m512 rows[4];
      for (u32 i = 0; i < 4; ++i) {
        rows[i] = _mm512_maskz_broadcast_f32x4(0x000f, piece(i));
        for (u32 quarter = 1; quarter < 4; ++quarter)
          rows[i] = _mm512_mask_broadcast_f32x4(rows[i], 0xf << 4 * quarter, piece(i + 4 * quarter));
      }
      const __m512 low01 = _mm512_shuffle_ps(rows[0], rows[1], 0x44),
                   high01 = _mm512_shuffle_ps(rows[0], rows[1], 0xee);
      const __m512 low23 = _mm512_shuffle_ps(rows[2], rows[3], 0x44),
                   high23 = _mm512_shuffle_ps(rows[2], rows[3], 0xee);
      _mm512_store_ps(values[0].lane + at, _mm512_shuffle_ps(low01, low23, 0x88));
      _mm512_store_ps(values[1].lane + at, _mm512_shuffle_ps(low01, low23, 0xdd));
      _mm512_store_ps(values[2].lane + at, _mm512_shuffle_ps(high01, high23, 0x88));
      _mm512_store_ps(values[3].lane + at, _mm512_shuffle_ps(high01, high23, 0xdd));
    }
    return;
  } else if constexpr (kBytes >= 4) {
    for (u32 word = 0; word < kBytes / 4; ++word)
      for (u32 at = 0; at < kLanes; at += 16)
        _mm512_store_si512(values[word].lane + at,
                           _mm512_mask_i32gather_epi32(_mm512_setzero_si512(), span.lanes >> at,
                                                       _mm512_load_si512(offsets + at), span.base + 4 * word, 1));
    return;
  }
#endif
  for (u32 lane = 0; lane < kLanes; ++lane) {
    u32 words[words_in(kBytes)] = {};
    memcpy(words, span.base + offsets[lane], kBytes);
    for (u32 word = 0; word < words_in(kBytes); ++word) values[word].lane[lane] = words[word];
  }
}

// The displacement and the intent share a word, so that a load of 16 bytes fits one Op.
constexpr u32 kIntentBits = 3;
Access access_of(const Op* op, u32 address_at, u32 detail_at, u32 bytes) {
  const u32 detail = op->words[detail_at];
  return {op, op->words[address_at], i32(detail) >> kIntentBits, bytes, Intent(detail % (1 << kIntentBits))};
}

// results..., address, displacement and intent
template <Space kSpace, u32 kBytes>
const Op* run_load(Warp& warp, const Op* op) {
  constexpr u32 kWords = words_in(kBytes);
  for_each_span<kSpace>(warp, access_of(op, kWords, kWords + 1, kBytes), warp.mask, [&](const Span& span) {
    Slot values[kWords];
    gather<kBytes>(span, values);
    for (u32 word = 0; word < kWords; ++word) write_lanes(warp.slot(op->words[word]), values[word], span.lanes);
  });
  return op + 1;
}

// values..., address, displacement and intent
template <Space kSpace, u32 kBytes>
const Op* run_store(Warp& warp, const Op* op) {
  constexpr u32 kWords = words_in(kBytes);
  const u32* values[kWords];
  for (u32 word = 0; word < kWords; ++word) values[word] = warp.slot(op->words[word]);
  Access access = access_of(op, kWords, kWords + 1, kBytes);
  access.values = values;
  for_each_span<kSpace>(warp, access, warp.mask, [&](const Span& span) {
    u8* const base = span.base;
    for_most_lanes(span.lanes, [&](u32 lane) {
      u32 words[kWords];
      for (u32 word = 0; word < kWords; ++word) words[word] = values[word][lane];
      memcpy(base + span.offsets.lane[lane], words, kBytes);
    });
  });
  return op + 1;
}

// results..., offset
template <u32 kWords>
const Op* run_load_parameter(Warp& warp, const Op* op) {
  const u8* from = warp.block->launch->parameters.data() + op->words[kWords];
  for (u32 word = 0; word < kWords; ++word) {
    Slot values;
    fill_lanes(values, reinterpret_cast<const u32*>(from)[word]);
    write_lanes(warp.slot(op->words[word]), values, warp.mask);
  }
  return op + 1;
}

#define HANDLER_FOR_WIDTH(space, run, bytes)           \
  ((bytes) == 1    ? HANDLER_FOR_SPACE(space, run, 1)  \
   : (bytes) == 2  ? HANDLER_FOR_SPACE(space, run, 2)  \
   : (bytes) == 4  ? HANDLER_FOR_SPACE(space, run, 4)  \
   : (bytes) == 8  ? HANDLER_FOR_SPACE(space, run, 8)  \
   : (bytes) == 16 ? HANDLER_FOR_SPACE(space, run, 16) \
                   : nullptr)

struct Transfer {
  u32 count, element_bytes, bytes;
  bool ordered;
  Address address;

  Transfer(Instruction& in, u32 address_index) {
    count = 1 << (1 + in.take_one_of("v2 v4 v8"));
    element_bytes = in.type.bytes();
    bytes = count * element_bytes;
    ordered = take_ordering(in);
    ignore_cache_hints(in);
    address = in.address(address_index, in.take_space());
    if (!bytes || bytes > 16 || in.length(1 - address_index) != count) throw Unsupported{};
    if (address.displacement << kIntentBits >> kIntentBits == address.displacement) return;
    address.base = emit_offset(in, address.base, i64(address.displacement));
    address.displacement = 0;
  }

  u32 detail(Intent intent) const { return address.displacement << kIntentBits | u32(intent); }
};

void decode_load(Instruction& in) {
  const Transfer load(in, 1);
  const bool direct = load.element_bytes >= 4 || (load.count == 1 && !in.type.is_signed());
  Words words;
  for (u32 i = 0; i < (direct ? load.count : words_in(load.bytes)); ++i) {
    words.add(direct ? in.result(in.item(0, i), in.type) : in.temporary());
    if (in.type.wide()) words.add(words[words.count - 1] + kSlotBytes);
  }
  const Address& from = load.address;
  if (from.space == Space::kParameter && from.is_fixed && load.bytes >= 4 && from.displacement % load.bytes == 0 &&
      from.displacement >= 0 && from.displacement + load.bytes <= in.parameter_bytes()) {
    in.emit(load.bytes == 4   ? run_load_parameter<1>
            : load.bytes == 8 ? run_load_parameter<2>
                              : run_load_parameter<4>,
            words, {}, {u32(from.displacement)});
  } else {
    in.emit(HANDLER_FOR_WIDTH(from.space, run_load, load.bytes), words, {from.base},
            {load.detail(load.ordered ? Intent::kVolatileRead : Intent::kRead)});
  }
  for (u32 i = 0; i < load.count && !direct; ++i) {
    const u32 position = i * load.element_bytes * 8;
    emit_field(in, in.result(in.item(0, i), in.type), words[position / 32], position % 32,
               {in.type.kind, u8(load.element_bytes * 8)});
  }
  if (load.ordered) in.polls = true;
}

void decode_store(Instruction& in) {
  const Transfer store(in, 0);
  Operand elements[8];
  for (u32 i = 0; i < store.count; ++i) elements[i] = in.source(in.item(1, i), in.type);
  const u32 per_word = std::min(store.count, std::max(1u, 4 / store.element_bytes));
  Words words;
  for (u32 i = 0; i < store.count; i += per_word) {
    words.add(emit_packing(in, elements + i, per_word, store.element_bytes * 8));
    if (in.type.wide()) words.add(elements[i] + kSlotBytes);
  }
  words.add(store.address.base);
  in.emit(HANDLER_FOR_WIDTH(store.address.space, run_store, store.bytes), {}, words,
          {store.detail(store.ordered ? Intent::kVolatileWrite : Intent::kWrite)});
}

}  // namespace

bool decode_load_store(Instruction& in) {
  if (in.name == "ld" || in.name == "ldu")
    decode_load(in);
  else if (in.name == "st")
    decode_store(in);
  else
    return false;
  return true;
}

}  // namespace emulator
