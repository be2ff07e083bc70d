#include "machine/flow.h"

#include "machine/lanes.h"
#include "watch/shared_watch.h"
#include "watch/watch.h"

namespace emulator {
namespace {

const Op* const kNowhere = reinterpret_cast<const Op*>(~uintptr_t(0));

Strand* earliest_ready(Warp& warp) {
  Strand* best = nullptr;
  for (Strand* strand = warp.strands; strand < warp.strands + warp.strand_count; ++strand)
    if (strand->state == Strand::kReady && (!best || strand->op < best->op)) best = strand;
  return best;
}

// Makes ready each strand that `choose` accepts, which may move it.
bool wake(Warp& warp, auto choose) {
  Strand old[kLanes];
  const u32 count = warp.strand_count;
  memcpy(old, warp.strands, count * sizeof(Strand));
  warp.strand_count = 0;
  bool any = false;
  for (u32 i = 0; i < count; ++i) {
    const bool chosen = choose(old[i]);
    park(warp, old[i].op, old[i].lanes, chosen ? Strand::kReady : old[i].state);
    any |= chosen;
  }
  return any;
}

bool release_warp_barriers(Warp& warp) {
  u32 waiting = 0;
  for (u32 i = 0; i < warp.strand_count; ++i)
    if (warp.strands[i].state == Strand::kAwaitingLanes && warp.strands[i].op->run == run_warp_barrier)
      waiting |= warp.strands[i].lanes;
  return waiting && wake(warp, [&](Strand& strand) {
           if (!(strand.lanes & waiting)) return false;
           warp.mask = strand.lanes;
           const u32 members = members_named(warp, strand.op, (*strand.op)[0]) & warp.alive;
           if (members & ~waiting) return false;
           if (warp.block->watch) warp.block->watch->order_lanes(warp.index, members);
           ++strand.op;
           return true;
         });
}

void release_if_complete(Block& block, u32 id) {
  Barrier& barrier = block.barriers[id];
  if (u32(__builtin_popcount(barrier.arrived)) < (barrier.expected ? barrier.expected : block.live_warps)) return;
  if (block.watched) watch_release(block, id);
  for_each_lane(barrier.arrived, [&](u32 index) {
    Warp& warp = block.warps[index];
    if (warp.state != Warp::kAtBarrier || warp.barrier != id) return;
    warp.state = Warp::kReady;
    warp.barrier_votes = barrier.votes;
    warp.barrier_voters = barrier.voters;
  });
  barrier = {};
}

}  // namespace

void park(Warp& warp, const Op* op, u32 lanes, Strand::State state) {
  for (Strand* strand = warp.strands; strand < warp.strands + warp.strand_count; ++strand) {
    if (strand->op != op) continue;
    strand->lanes |= lanes;
    if (state != Strand::kNapping || strand->state != Strand::kNapping) strand->state = Strand::kReady;
    return;
  }
  warp.strands[warp.strand_count++] = {op, lanes, state};
}

const Op* resume(Warp& warp) {
  Strand* chosen = earliest_ready(warp);
  bool napping = false;
  if (!chosen) {
    if (!release_warp_barriers(warp))
      napping = wake(warp, [](Strand& strand) { return strand.state == Strand::kNapping; });
    chosen = earliest_ready(warp);
  }
  if (!chosen) {
    const Strand &stuck = warp.strands[0], &other = warp.strands[warp.strand_count - 1];
    fail(warp, stuck.op, first_lane(stuck.lanes), Status::kIllegalInstruction,
         "only lanes 0x%08x reach a warp operation or barrier, while lanes 0x%08x wait at %s,", stuck.lanes,
         other.lanes, warp.block->launch->kernel->describe(other.op).c_str());
  }
  const Op* op = chosen->op;
  warp.mask = chosen->lanes;
  *chosen = warp.strands[--warp.strand_count];
  const Strand* following = earliest_ready(warp);
  warp.first_ready = following ? following->op : kNowhere;
  if (!napping) return op;
  warp.state = Warp::kNapping;
  warp.next = op;
  return nullptr;
}

const Op* await_lanes(Warp& warp, const Op* op) {
  park(warp, op, warp.mask, Strand::kAwaitingLanes);
  return resume(warp);
}

const Op* nap(Warp& warp, const Op* next) {
  park(warp, next, warp.mask, Strand::kNapping);
  return resume(warp);
}

const Op* exit_lanes(Warp& warp, const Op* op) {
  Block& block = *warp.block;
  if (block.watched) watch_exit(warp, op);
  warp.alive &= ~warp.mask;
  if (warp.alive) {
    wake(warp, [](Strand& strand) { return strand.state == Strand::kAwaitingLanes; });
    return resume(warp);
  }
  warp.state = Warp::kDone;
  block.progressed = true;
  --block.live_warps;
  for (u32 id = 0; id < Block::kBarrierCount; ++id)
    if (block.barriers[id].arrived) release_if_complete(block, id);
  return nullptr;
}

void arrive(Warp& warp, const Op* op, u32 id, u32 threads) {
  Barrier& barrier = warp.block->barriers[id];
  if (warp.block->watched) watch_arrival(warp, op, id, threads);
  barrier.arrived |= 1u << warp.index;
  barrier.expected = threads / kLanes;
  barrier.op = op;
  release_if_complete(*warp.block, id);
}

u32 members_named(const Warp& warp, const Op* op, Operand member_mask) {
  const u32* named = warp.slot(member_mask);
  if ((member_mask & 3) == kConstants && named[0] == kAllLanes && named[31] == kAllLanes) return kAllLanes;
  u32 members = 0;
  for_each_lane(warp.mask, [&](u32 lane) {
    if (!(named[lane] >> lane & 1))
      fail(warp, op, lane, Status::kIllegalInstruction, "a lane runs a warp operation whose mask 0x%08x leaves it out",
           named[lane]);
    members |= named[lane];
  });
  return members;
}

const Op* run_warp_barrier(Warp& warp, const Op* op) {
  const u32 members = members_named(warp, op, (*op)[0]);
  if (lacks(warp, members)) return await_lanes(warp, op);
  if (warp.block->watch) {
    const u32* named = warp.slot((*op)[0]);
    for (u32 left = warp.mask; left; left &= ~named[first_lane(left)])
      warp.block->watch->order_lanes(warp.index, named[first_lane(left)] & warp.alive);
  }
  return op + 1;
}

}  // namespace emulator
