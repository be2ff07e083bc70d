#include "watch/global_order.h"

#include <algorithm>
#include <atomic>
#include <span>
#include <utility>

namespace emulator {
namespace {

std::atomic<u64> launches{0};
// Each stream runs on a thread of its own.
thread_local u64 last_plain_launch = 0;

bool is_strong(Intent intent) {
  return intent == Intent::kAtomic || intent == Intent::kVolatileRead || intent == Intent::kVolatileWrite;
}

}  // namespace

GlobalOrder::GlobalOrder(const Launch& launch) : launch_(launch), id_(++launches) {
  if (!launch.dependent || last_plain_launch == 0) last_plain_launch = id_;
  chain_start_ = last_plain_launch;
}

void GlobalOrder::start_block(const Block& block) {
  blocks_[&block] = {blocks_started_++, std::make_shared<Epochs>(), {}, {}, std::vector<WarpState>(block.warps.size())};
}

void GlobalOrder::add(std::vector<Prefix>& to, const Prefix& prefix) {
  const auto same = std::ranges::find(to, prefix.list, &Prefix::list);
  if (same == to.end()) return to.push_back(prefix);
  same->size = std::max(same->size, prefix.size);
}

void GlobalOrder::release(BlockState& block, WarpState& warp) {
  warp.epoch = 0;
  warp.released = {{block.ordered, block.ordered->size()}, {std::make_shared<Epochs>(warp.own), warp.own.size()}};
  for (const auto* known : {&block.acquired, &warp.acquired})
    for (const Prefix& prefix : *known) add(warp.released, prefix);
}

void GlobalOrder::acquire(WarpState& warp) {
  for (const Prefix& prefix : std::exchange(warp.observed, {})) add(warp.acquired, prefix);
}

void GlobalOrder::fence(const Warp& warp) {
  BlockState& block = blocks_.at(warp.block);
  acquire(block.warps[warp.index]);
  release(block, block.warps[warp.index]);
}

void GlobalOrder::barrier(const Block& of) {
  BlockState& block = blocks_.at(&of);
  for (WarpState& warp : block.warps) {
    block.ordered->insert(block.ordered->end(), warp.own.begin(), warp.own.end());
    warp.own.clear();
    warp.epoch = 0;
    for (const Prefix& prefix : warp.acquired) add(block.acquired, prefix);
    warp.acquired.clear();
  }
}

void GlobalOrder::await_previous_launch(const Warp& warp) {
  any_waited_ = blocks_.at(warp.block).warps[warp.index].has_waited = true;
}

void GlobalOrder::end() const {
  if (launch_.dependent && !any_waited_)
    raise(Status::kLaunchFailed, "kernel %s is a dependent launch, and never waits for the one before",
          launch_.kernel->name.c_str());
}

bool GlobalOrder::knows(BlockState& block, const WarpState& warp, u32 epoch) const {
  const auto holds = [&](const Prefix& prefix) {
    return std::count(prefix.list->begin(), prefix.list->begin() + prefix.size, epoch) > 0;
  };
  if (epoch < block.known.size() && block.known[epoch]) return true;
  if (std::ranges::none_of(block.acquired, holds)) return std::ranges::any_of(warp.acquired, holds);
  block.known.resize(epochs_.size());
  return block.known[epoch] = true;
}

void GlobalOrder::synchronize(BlockState& block, WarpState& warp, const Access& access, const Site& site,
                              const Span& span) {
  if (site.releases) release(block, warp);
  for_each_lane(span.lanes, [&](u32 lane) {
    const u8* place = span.base + span.offsets.lane[lane];
    const auto found = published_.find(place);
    if (reads(access.intent) && found != published_.end())
      add(warp.observed, {found->second.list, found->second.list->size()});
    if (!writes(access.intent) || warp.released.empty() || access.width > 8) return;
    // A read-modify-write keeps what others have released there.
    auto& [list, members] = published_[place];
    if (!list || !reads(access.intent)) list = std::make_shared<Epochs>(), members.clear();
    for (const Prefix& prefix : warp.released) {
      if (prefix.list == list) continue;
      for (const u32 epoch : std::span(*prefix.list).first(prefix.size))
        if (members.insert(epoch).second) list->push_back(epoch);
    }
  });
  if (site.acquires) acquire(warp);
}

void GlobalOrder::check_read(Warp& warp, const Access& access, u32 lane, u64 stamp) {
  BlockState& block = blocks_.at(warp.block);
  const WarpState& state = block.warps[warp.index];
  if (stamp >> 32 == id_) {
    const Epoch& epoch = epochs_[u32(stamp)];
    if (epoch.block == block.id || knows(block, state, u32(stamp))) return;
    fail(warp, access.op, lane, Status::kLaunchFailed,
         "race: read of global memory that another block wrote near %s, with no release and acquire between,",
         launch_.kernel->describe(epoch.op).c_str());
  }
  fail(warp, access.op, lane, Status::kLaunchFailed, "race: read of what the launch before wrote, %s,",
       state.has_waited ? "through the non-coherent cache" : "before griddepcontrol.wait");
}

void GlobalOrder::access(Warp& warp, const Access& access, const Allocation& allocation, const Span& span) {
  const bool is_write = writes(access.intent), strong = is_strong(access.intent);
  // Weights, above all.
  if (!is_write && !strong && allocation.last_writer < chain_start_) return;
  BlockState& block = blocks_.at(warp.block);
  WarpState& state = block.warps[warp.index];
  const Site& site = launch_.kernel->site(access.op);
  const bool is_early = launch_.dependent && !state.has_waited;
  if (is_write && is_early)
    fail(warp, access.op, first_lane(span.lanes), Status::kLaunchFailed,
         "race: write to global memory before griddepcontrol.wait,");
  if (strong) synchronize(block, state, access, site, span);
  if (!allocation.stamps || (strong && is_write)) return;
  u64* const stamps = allocation.stamps + (span.base - allocation.data) / 4;
  const u32 misalignment = (span.base - allocation.data) % 4, words = (access.width + 3) / 4;
  const auto first_of = [&](u32 lane) { return stamps + (span.offsets.lane[lane] + misalignment) / 4; };
  if (is_write) {
    if (state.epoch == 0) {
      state.own.push_back(state.epoch = epochs_.size());
      epochs_.push_back({block.id, access.op});
    }
    allocation.last_writer = std::max(allocation.last_writer, id_);
    return for_each_lane(span.lanes, [&](u32 lane) { std::fill_n(first_of(lane), words, id_ << 32 | state.epoch); });
  }
  const u64 first = launch_.dependent && (is_early || site.non_coherent) ? chain_start_ : id_;
  if (allocation.last_writer < first) return;
  for_each_lane(span.lanes, [&](u32 lane) {
    for (const u64 stamp : std::span(first_of(lane), words))
      if (stamp >> 32 >= first && stamp >> 32 <= id_) check_read(warp, access, lane, stamp);
  });
}

}  // namespace emulator
