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
  for_most_lanes(lanes, [&](u32 lane) {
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
  // The next lane's store is compared with this one's value.
  if (access.values) memcpy(block_->shared + offset, value, access.width);
}

}  // namespace emulator
