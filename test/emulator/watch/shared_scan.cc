// The race check's quick path. The stamps of a warp's access are copied side by side, tested all at once, and copied
// back. Only an access that is not plainly in order is examined cell by cell.
#include <algorithm>

#include "watch/shared_watch.h"

namespace emulator {
namespace {

#if defined(__AVX512F__)
constexpr u32 kWidth = 16;
#else
constexpr u32 kWidth = 8;
#endif
using Stamps = u32 __attribute__((vector_size(4 * kWidth)));

// One lane's stamps.
template <u32 kCells>
struct PieceOf {
  typedef u32 Type __attribute__((vector_size(4 * kCells), aligned(4)));
};

bool any_set(Stamps flags) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask(__m512i(flags), __m512i(flags));
#else
  u32 any = 0;
  for (u32 i = 0; i < kWidth; ++i) any |= flags[i];
  return any;
#endif
}

}  // namespace

template <u32 kCells>
struct SharedWatch::Scan {
  static constexpr u32 kVectors = kLanes * kCells / kWidth;
  using Piece = typename PieceOf<kCells>::Type;

  Slot firsts;
  Stamps written[kVectors], read[kVectors], next[kVectors];
  const u32 lanes, now, floor, lanes_floor;

  Scan(const SharedWatch& watch, const Warp& warp, const Span& span, u32 stamp)
      : lanes(span.lanes), now(stamp), floor(watch.floor_), lanes_floor(watch.warps_[warp.index].all_lanes) {
    const u32 shift = watch.cell_shift_, *const all_written = watch.written_.data(),
              *const all_read = watch.read_.data();
    EACH_LANE(lane) firsts.lane[lane] = span.offsets.lane[lane] >> shift;
    for_most_lanes(kAllLanes, [&](u32 lane) {
      const u32 first = firsts.lane[lane];
      piece(written, lane) = *reinterpret_cast<const Piece*>(all_written + first);
      piece(read, lane) = *reinterpret_cast<const Piece*>(all_read + first);
      // Building vectors of the pieces in registers is slower.
      asm volatile("" ::: "memory");
    });
  }

  static Piece& piece(Stamps* stamps, u32 lane) { return reinterpret_cast<Piece*>(stamps)[lane]; }

  // The access's own stamps. Idle lanes stand in for the first running one, as their offsets do.
  Stamps own(u32 vector) const {
    Stamps lane;
    for (u32 i = 0; i < kWidth; ++i) lane[i] = i / kCells;
    lane += vector * kWidth / kCells;
    return now | ((lanes >> lane & 1) != 0 ? lane : first_lane(lanes));
  }

  // Nonzero unless `earlier` is plainly ordered before `stamp`.
  Stamps doubt(Stamps earlier, Stamps stamp) const {
    const Stamps differs = earlier ^ stamp;
    const Stamps unordered = earlier >= kPending     ? earlier
                             : earlier < lanes_floor ? differs & kWarpBits
                                                     : differs & kWho;
    return earlier < floor ? 0 : unordered;
  }

  // Replaces `old` by `next`, adding `mark` where an earlier lane has the same address. Says whether any had.
  bool store(u32* all, Stamps* old, u32 mark) {
    u32 collisions = 0;
    for_most_lanes(lanes, [&](u32 lane) {
      Piece& place = *reinterpret_cast<Piece*>(all + firsts.lane[lane]);
      const u32 collides = place[0] ^ piece(old, lane)[0];
      collisions |= collides;
      place = piece(next, lane) | (mark & -u32(collides != 0));
    });
    return collisions;
  }
};

template <u32 kCells>
[[gnu::flatten]] void SharedWatch::read(Warp& warp, const Access& access, const Span& span, u32 now) {
  Scan<kCells> scan(*this, warp, span, now);
  const WarpOrder& order = warps_[warp.index];
  const u32 start = start_, recent_warps = std::max(floor_, order.any_warps);
  const u32 recent_lanes = std::max(floor_, order.any_lanes), several = now & kKindBits ? 0 : u32(kSeveral);
  Stamps doubts{}, changes{};
  for (u32 i = 0; i < scan.kVectors; ++i) {
    const Stamps stamp = scan.own(i), old = scan.read[i], written = scan.written[i], differs = old ^ stamp;
    doubts |= written < start ? 1 : scan.doubt(written, stamp);
    // Warps run one at a time, so of several that read, the first is the one that a later write can race with.
    const Stamps after_other_warp = old >= recent_warps ? old : stamp;
    const Stamps lane_differs = (old & u32(kWholeWarp)) != 0 ? 0 : differs & (kLaneBits | kSeveral);
    const Stamps after_own_warp = (old >= recent_lanes ? lane_differs : 0) != 0 ? stamp | several : stamp;
    scan.next[i] = (differs & kWarpBits) != 0 ? after_other_warp : after_own_warp;
    changes |= scan.next[i] ^ old;
  }
  if (any_set(doubts)) [[unlikely]]
    for_each_lane(span.lanes, [&](u32 lane) { examine_read(warp, access, lane, span.offsets.lane[lane], now | lane); });
  if (any_set(changes)) scan.store(read_.data(), scan.read, several);
}

template <u32 kCells>
[[gnu::flatten]] void SharedWatch::write(Warp& warp, const Access& access, const Span& span, u32 now) {
  Scan<kCells> scan(*this, warp, span, now);
  Stamps doubts{};
  for (u32 i = 0; i < scan.kVectors; ++i) {
    scan.next[i] = scan.own(i);
    doubts |= scan.doubt(scan.written[i], scan.next[i]) | scan.doubt(scan.read[i], scan.next[i]);
  }
  if (!any_set(doubts)) {
    if (!scan.store(written_.data(), scan.written, 0)) return;
    memcpy(scan.next, scan.written, sizeof scan.next);
    scan.store(written_.data(), scan.written, 0);
  }
  for_each_lane(span.lanes, [&](u32 lane) { examine_write(warp, access, lane, span.offsets.lane[lane], now | lane); });
}

void SharedWatch::access(Warp& warp, const Access& access, const Span& span) {
  const Intent intent = access.intent;
  const size_t needed = ((block_->shared_end - kSharedReserved) >> cell_shift_) + 16;
  if (written_.size() < needed) written_.resize(needed), read_.resize(needed);
  if (writes(intent) && access.width < 1u << cell_shift_) narrow_cells(access.width);

  const bool atomic = intent == Intent::kAtomic || intent == Intent::kVolatileRead || intent == Intent::kVolatileWrite;
  const u32 who = warp.index << kWarpShift | (atomic ? kAtomic : intent == Intent::kMatrixRead ? kWholeWarp : kPlain);
  const u32 size = __builtin_ctz(std::max(access.width >> cell_shift_, 1u));
  using Method = void (SharedWatch::*)(Warp&, const Access&, const Span&, u32);
  static constexpr Method kReads[] = {&SharedWatch::read<1>, &SharedWatch::read<2>, &SharedWatch::read<4>,
                                      &SharedWatch::read<8>, &SharedWatch::read<16>};
  static constexpr Method kWrites[] = {&SharedWatch::write<1>, &SharedWatch::write<2>, &SharedWatch::write<4>,
                                       &SharedWatch::write<8>, &SharedWatch::write<16>};
  if (reads(intent)) (this->*kReads[size])(warp, access, span, now_ | who);
  if (writes(intent))
    (this->*kWrites[size])(warp, access, span, (intent == Intent::kAsyncWrite ? kPending : now_) | who);
  WarpOrder& order = warps_[warp.index];
  if (intent == Intent::kAsyncWrite) order.copies.push_back({span.offsets, order.commits, span.lanes, access.width});
}

}  // namespace emulator
