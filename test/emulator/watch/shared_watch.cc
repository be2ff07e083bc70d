#include "watch/shared_watch.h"

#include <algorithm>

namespace emulator {

// Stamps from before the block's start mean that nothing wrote the cell, so nothing is cleared between blocks.
void SharedWatch::start_block(const Block& block) {
  for (WarpOrder& order : warps_) {
    for (const Copy& copy : order.copies) stamp_copy(copy, copy.lanes, 0);
    order.copies.clear();
  }
  block_ = &block;
  cell_shift_ = block.launch->kernel->shared_cell_shift;
  if (warps_.size() < block.warps.size()) warps_.resize(block.warps.size());
  start_ = floor_ = tick();
}

u32 SharedWatch::tick() {
  if (now_ + 2 * kTick >= kPending) restart_clock();
  return now_ += kTick;
}

// Forgets the order of what has happened, as if at a barrier.
void SharedWatch::restart_clock() {
  for (u32& stamp : written_) stamp = stamp >= kPending ? stamp : stamp >= start_ ? kTick : 0;
  std::fill(read_.begin(), read_.end(), 0);
  for (WarpOrder& order : warps_) order = {.commits = order.commits, .copies = std::move(order.copies)};
  memset(published_, 0, sizeof published_);
  start_ = kTick;
  floor_ = now_ = 2 * kTick;
}

void SharedWatch::order_block() { floor_ = tick(); }

void SharedWatch::order_lanes(u32 warp, u32 lanes) {
  const u32 time = tick();
  WarpOrder& order = warps_[warp];
  order.any_lanes = time;
  if (!(block_->warps[warp].alive & ~lanes)) return void(order.all_lanes = time);
  Slot joined{};
  for_each_lane(lanes, [&](u32 member) {
    EACH_LANE(lane)
    joined.lane[lane] = has_lane(lanes, lane) ? time : std::max(joined.lane[lane], order.lanes[member][lane]);
  });
  for_each_lane(lanes, [&](u32 member) { memcpy(order.lanes[member], joined.lane, sizeof joined); });
}

void SharedWatch::arrive(u32 warp, u32 barrier) {
  const u32 time = tick();
  WarpOrder& order = warps_[warp];
  order.warps[warp] = order.all_lanes = order.any_lanes = time;
  EACH_LANE(other) published_[barrier][other] = std::max(published_[barrier][other], order.warps[other]);
}

void SharedWatch::pass(u32 warp, u32 barrier) {
  const u32 time = tick();
  WarpOrder& order = warps_[warp];
  order.any_warps = time;
  EACH_LANE(other) order.warps[other] = std::max(order.warps[other], published_[barrier][other]);
}

void SharedWatch::commit_copies(const Warp& warp) {
  EACH_LANE(lane) warps_[warp.index].commits.lane[lane] += has_lane(warp.mask, lane);
}

void SharedWatch::await_copies(const Warp& warp, u32 groups_left) {
  WarpOrder& order = warps_[warp.index];
  for (Copy& copy : order.copies) {
    const u32 done = copy.lanes & warp.mask & lanes_where([&](u32 lane) {
                       return order.commits.lane[lane] - copy.groups.lane[lane] > groups_left;
                     });
    stamp_copy(copy, done, now_ | warp.index << kWarpShift);
    copy.lanes &= ~done;
  }
  while (!order.copies.empty() && !order.copies.front().lanes) order.copies.pop_front();
}

void SharedWatch::stamp_copy(const Copy& copy, u32 lanes, u32 stamp) {
  using Four = u32 __attribute__((vector_size(16), aligned(4)));
  const u32 shift = cell_shift_, cells = copy.width >> shift;
  u32* const written = written_.data();
  for_each_lane(lanes, [&](u32 lane) {
    u32* to = written + (copy.offsets.lane[lane] >> shift);
    if (cells < 4) to[0] = to[cells - 1] = stamp | lane;
    for (u32 i = 0; i + 4 <= cells; i += 4) *reinterpret_cast<Four*>(to + i) = Four{} + (stamp | lane);
  });
}

void SharedWatch::narrow_cells(u32 width) {
  const u32 shift = __builtin_ctz(width), cells = (block_->shared_end - kSharedReserved + width - 1) >> shift;
  for (std::vector<u32>* stamps : {&written_, &read_}) {
    stamps->resize(std::max<size_t>(stamps->size(), cells + 16));
    for (u32 cell = cells; cell-- > 0;) (*stamps)[cell] = (*stamps)[cell >> (cell_shift_ - shift)];
  }
  block_->launch->kernel->shared_cell_shift = cell_shift_ = shift;
}

// Where a stamp stands for several threads, any barrier since then is given the benefit of the doubt.
bool SharedWatch::is_ordered(u32 earlier, u32 stamp) const {
  if (earlier >= kPending) return false;
  const u32 kind = earlier & kKindBits;
  if (earlier < floor_ || (kind == kAtomic && (stamp & kKindBits) == kAtomic)) return true;
  const WarpOrder& order = warps_[(stamp & kWarpBits) >> kWarpShift];
  if ((earlier ^ stamp) & kWarpBits) return earlier < order.warps[(earlier & kWarpBits) >> kWarpShift];
  if (kind == kWholeWarp || earlier < order.all_lanes) return true;
  if (kind == kSeveral) return earlier < order.any_lanes;
  return !((earlier ^ stamp) & kLaneBits) || earlier < order.lanes[stamp & kLaneBits][earlier & kLaneBits];
}

void SharedWatch::report(Warp& warp, const Access& access, u32 lane, u32 offset, u32 earlier,
                         const char* their_verb) const {
  if (!(block_->checks & kRaces)) return;
  const char* verb = writes(access.intent) ? "write" : "read";
  const u32 their_warp = (earlier & kWarpBits) >> kWarpShift, thread = their_warp * kLanes + (earlier & kLaneBits);
  if (earlier >= kPending)
    fail(warp, access.op, lane, Status::kLaunchFailed,
         "%s of shared memory at offset %u before thread %u has waited for its cp.async there,", verb, offset, thread);
  const std::string who =
      (earlier & kKindBits) == kSeveral ? format("several lanes of warp %u", their_warp) : format("thread %u", thread);
  fail(warp, access.op, lane, Status::kLaunchFailed,
       "race: %s of shared memory at offset %u, which %s %s with no %s between,", verb, offset, who.c_str(), their_verb,
       their_warp == warp.index ? "__syncwarp or barrier" : "barrier");
}

void SharedWatch::examine_read(Warp& warp, const Access& access, u32 lane, u32 offset, u32 stamp) {
  bool any_written = false;
  for (u32 at = offset; at < offset + access.width; at += 1 << cell_shift_) {
    const u32 earlier = written_[at >> cell_shift_];
    any_written |= earlier >= start_;
    // A vector load may take in padding, which becomes NaN in case it is used after all.
    if (earlier < start_) memset(block_->shared + at, 0xff, std::min(access.width, 1u << cell_shift_));
    // Several threads wrote one value, and the reader may be among them.
    if ((earlier & kKindBits) != kSeveral && !is_ordered(earlier, stamp))
      report(warp, access, lane, at, earlier, "wrote");
  }
  if (!any_written && block_->checks & kUnwritten)
    fail(warp, access.op, lane, Status::kLaunchFailed, "read of shared memory that nothing wrote, at offset %u,",
         offset);
}

void SharedWatch::examine_write(Warp& warp, const Access& access, u32 lane, u32 offset, u32 stamp) {
  u32 value[4] = {};
  for (u32 word = 0; access.values && word * 4 < access.width; ++word) value[word] = access.values[word][lane];
  for (u32 at = offset; at < offset + access.width; at += 1 << cell_shift_) {
    u32 &written = written_[at >> cell_shift_], &read = read_[at >> cell_shift_];
    const bool races = !is_ordered(written, stamp);
    const u8* bytes = reinterpret_cast<const u8*>(value) + (at - offset);
    if (races && written < kPending && access.values && !memcmp(block_->shared + at, bytes, 1 << cell_shift_)) {
      written = (stamp & ~kKindBits) | kSeveral;
      continue;
    }
    if (races) report(warp, access, lane, at, written, "wrote");
    if (!is_ordered(read, stamp)) report(warp, access, lane, at, read, "read");
    written = stamp;
  }
}

template <u32 kCells>
struct StampsOf {
  typedef u32 Type __attribute__((vector_size(4 * kCells), aligned(4)));
};

template <class Vector>
[[gnu::always_inline]] inline bool any_set(Vector flags) {
#if defined(__AVX512VL__)
  if constexpr (sizeof flags == 64) return _mm512_test_epi32_mask(__m512i(flags), __m512i(flags));
  if constexpr (sizeof flags == 32) return !_mm256_testz_si256(__m256i(flags), __m256i(flags));
  if constexpr (sizeof flags == 16) return !_mm_testz_si128(__m128i(flags), __m128i(flags));
#endif
  u32 any = 0;
  for (u32 i = 0; i < sizeof flags / 4; ++i) any |= flags[i];
  return any;
}

// Whether a stamp is plainly ordered before `stamp`, cell by cell. The rest are examined one at a time.
#define PLAINLY_ORDERED(earlier)                                                            \
  ((earlier < floor) | ((((earlier ^ stamp) & kWarpBits) == 0) & (earlier < lanes_floor)) | \
   ((((earlier ^ stamp) & kWho) == 0) & (earlier < kPending)))

template <u32 kCells>
void SharedWatch::read(Warp& warp, const Access& access, const Span& span, u32 now) {
  using Stamps = typename StampsOf<kCells>::Type;
  const WarpOrder& order = warps_[warp.index];
  const u32 floor = floor_, start = start_, shift = cell_shift_, lanes_floor = order.all_lanes;
  const u32 recent_warps = std::max(floor, order.any_warps), recent_lanes = std::max(floor, order.any_lanes);
  const u32 several = (now & kKindBits) == kPlain ? u32(kSeveral) : 0;
  const u32* const written = written_.data();
  u32* const read = read_.data();
  for_each_lane(span.lanes, [&](u32 lane) {
    const u32 offset = span.offsets.lane[lane];
    const Stamps stamp = Stamps{} + (now | lane);
    const Stamps last_write = *reinterpret_cast<const Stamps*>(written + (offset >> shift));
    if (any_set(~PLAINLY_ORDERED(last_write) | (last_write < start))) [[unlikely]]
      examine_read(warp, access, lane, offset, now | lane);
    // Warps run one at a time, so of several that read, the first is the one that a later write can race with.
    Stamps& last_read = *reinterpret_cast<Stamps*>(read + (offset >> shift));
    const Stamps old = last_read, differs = old ^ stamp;
    const auto shares =
        (old >= recent_lanes) & ((differs & (kLaneBits | kSeveral)) != 0) & ((old & u32(kWholeWarp)) == 0);
    last_read = (differs & kWarpBits) != 0 ? (old >= recent_warps ? old : stamp) : (shares ? stamp | several : stamp);
  });
}

template <u32 kCells>
void SharedWatch::write(Warp& warp, const Access& access, const Span& span, u32 now) {
  using Stamps = typename StampsOf<kCells>::Type;
  const u32 floor = floor_, shift = cell_shift_, lanes_floor = warps_[warp.index].all_lanes;
  u32* const written = written_.data();
  const u32* const read = read_.data();
  for_each_lane(span.lanes, [&](u32 lane) {
    const u32 offset = span.offsets.lane[lane];
    const Stamps stamp = Stamps{} + (now | lane);
    Stamps& place = *reinterpret_cast<Stamps*>(written + (offset >> shift));
    const Stamps last_write = place, last_read = *reinterpret_cast<const Stamps*>(read + (offset >> shift));
    if (any_set(~(PLAINLY_ORDERED(last_write) & PLAINLY_ORDERED(last_read))))
      examine_write(warp, access, lane, offset, now | lane);
    else
      place = stamp;
    // The next lane's store is compared with this one's value.
    for (u32 word = 0; access.values && word * 4 < access.width; ++word)
      if (access.width >= 4)
        memcpy(span.base + offset + 4 * word, access.values[word] + lane, 4);
      else
        memcpy(span.base + offset, access.values[0] + lane, access.width == 2 ? 2 : 1);
  });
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
