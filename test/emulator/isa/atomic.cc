// atom and red: the host's own atomics, so they hold between streams and processes.
#include "isa/floats.h"
#include "isa/spaces.h"
#include "timing/launch_timer.h"

namespace emulator {
namespace {

enum Change : u32 { kAdd, kMin, kMax, kAnd, kOr, kXor, kExchange, kCompareAndSwap, kIncrement, kDecrement };

u64 float_sum(Type type, u64 old, u64 value) {
  if (type.wide()) return bits_as<u64>(bits_as<double>(old) + bits_as<double>(value));
  if (type.bits == 32) return bits_as<u32>(bits_as<float>(u32(old)) + bits_as<float>(u32(value)));
  u64 sum = 0;
  for (u32 shift = 0; shift < 16u * type.count; shift += 16) {
    const u16 a = old >> shift, b = value >> shift;
    sum |= u64(type.kind == Type::kBfloat ? float_to_bfloat(bits_as<float>(a << 16) + bits_as<float>(b << 16))
                                          : float_to_half(half_to_float(a) + half_to_float(b)))
           << shift;
  }
  return sum;
}

template <class T>
T changed(Change change, Type type, T old, T value, T replacement) {
  using Signed = std::make_signed_t<T>;
  const bool less = type.is_signed() ? Signed(value) < Signed(old) : value < old;
  switch (change) {
    case kAdd:
      return type.is_integer() ? old + value : float_sum(type, old, value);
    case kMin:
      return less ? value : old;
    case kMax:
      return less ? old : value;
    case kAnd:
      return old & value;
    case kOr:
      return old | value;
    case kXor:
      return old ^ value;
    case kExchange:
      return value;
    case kCompareAndSwap:
      return old == value ? replacement : old;
    case kIncrement:
      return old >= value ? 0 : old + 1;
    default:
      return old == 0 || old > value ? value : old - 1;
  }
}

// result, address, value, replacement, displacement, the change and the type
template <Space kSpace, class T>
const Op* run_atomic(Warp& warp, const Op* op) {
  const u32 detail = op->words[5];
  const Change change = Change(detail >> 24);
  const Type type{Type::Kind(detail >> 16), u8(detail >> 8), u8(detail)};
  const auto read = [&](u32 word, u32 lane) {
    const u32* slot = warp.slot(op->words[word]);
    return T(sizeof(T) == 8 ? u64(slot[lane + kLanes]) << 32 | slot[lane] : slot[lane]);
  };
  u32* result = warp.slot(op->words[0]);
  const Access access{op, op->words[1], i32(op->words[4]), sizeof(T),
                      change == kExchange ? Intent::kVolatileWrite : Intent::kAtomic};
  for_each_span<kSpace>(warp, access, warp.mask, [&](const Span& span) {
    for_each_lane(span.lanes, [&](u32 lane) {
      T* place = reinterpret_cast<T*>(span.base + span.offsets.lane[lane]);
      T old = __atomic_load_n(place, __ATOMIC_ACQUIRE), next;
      do next = changed(change, type, old, read(2, lane), read(3, lane));
      while (kSpace != Space::kShared &&
             !__atomic_compare_exchange_n(place, &old, next, true, __ATOMIC_SEQ_CST, __ATOMIC_ACQUIRE));
      if (kSpace == Space::kShared) *place = next;
      warp.block->progressed |= next != old;
      if (kSpace != Space::kShared && change == kIncrement && warp.block->timer)
        warp.block->timer->arrive_at_counter(place, next == 0);
      result[lane] = u32(old);
      if (sizeof(T) == 8) result[lane + kLanes] = u64(old) >> 32;
    });
  });
  return op + 1;
}

template <class T>
Handler atomic_handler(Space space) {
  return space == Space::kShared   ? run_atomic<Space::kShared, T>
         : space == Space::kGlobal ? run_atomic<Space::kGlobal, T>
                                   : run_atomic<Space::kGeneric, T>;
}

}  // namespace

bool decode_atomic(Instruction& in) {
  if (in.name != "atom" && in.name != "red") return false;
  take_ordering(in);
  ignore_cache_hints(in);
  in.take("noftz");
  const Type type = in.type;
  const u32 change = in.need_one_of("add min max and or xor exch cas inc dec"), first = in.polls = in.name == "atom";
  if (!type.is_integer() && change != kAdd) throw Unsupported{};
  const Address address = in.address(first, in.take_space());
  const Operand value = in.source(first + 1);
  const auto handler = type.wide()         ? atomic_handler<u64>
                       : type.bytes() == 4 ? atomic_handler<u32>
                                           : atomic_handler<u16>;
  in.emit(handler(address.space), {first ? in.result() : in.temporary(type.wide())},
          {address.base, value, change == kCompareAndSwap ? in.source(first + 2) : value},
          {u32(address.displacement), change << 24 | type.kind << 16 | type.bits << 8 | type.count});
  return true;
}

}  // namespace emulator
