#include "watch/watch.h"

#include <algorithm>

#include "timing/launch_timer.h"
#include "watch/counters.h"
#include "watch/global_order.h"
#include "watch/shared_watch.h"

namespace emulator {
namespace {

// A vector load may take in padding, so only a read of which no byte was written is an error.
void check_written(Warp& warp, const Access& access, const Allocation& allocation, const Span& span) {
  const u64 start = span.base - allocation.data;
  for_each_lane(span.lanes, [&](u32 lane) {
    const u64 offset = start + span.offsets.lane[lane];
    if (allocation.written_pages[offset / kPageBytes]) return;
    u8* written = allocation.written_bytes + offset;
    if (reads(access.intent) && !written[0] && !memchr(written, 1, access.width))
      fail(warp, access.op, lane, Status::kLaunchFailed,
           "read of global memory that nothing wrote, at offset %lu of an allocation of %lu bytes,", offset,
           allocation.bytes);
    if (writes(access.intent)) memset(written, 1, access.width);
  });
}

// Whether threads that left at `exit` went round `skipped` and on to the code after it. Those that simply return count
// as having arrived, as they do on the card.
bool went_round(const Kernel& kernel, const Op* skipped, const Op* exit) {
  const u32 goal = kernel.site(exit).basic_block;
  if (exit == kernel.code.data() || kernel.site(exit - 1).basic_block != goal) return false;
  std::vector<bool> seen(kernel.successors.size());
  for (std::vector<u32> pending{kernel.site(skipped).basic_block}; !pending.empty();) {
    const u32 block = pending.back();
    pending.pop_back();
    if (block == goal) return true;
    for (const u32 next : kernel.successors[block])
      if (!seen[next]) seen[next] = true, pending.push_back(next);
  }
  return false;
}

}  // namespace

void watch_global(Warp& warp, const Access& access, const Allocation& allocation, const Span& span) {
  if (allocation.written_bytes && !allocation.wholly_written) check_written(warp, access, allocation, span);
  if (warp.block->order) warp.block->order->access(warp, access, allocation, span);
  if (warp.block->counters) warp.block->counters->count_global(access, allocation, span);
  if (warp.block->timer) warp.block->timer->access_global(access, allocation, span);
}

void watch_shared(Warp& warp, const Access& access, const Span& span) {
  if (warp.block->watch) warp.block->watch->access(warp, access, span);
  if (warp.block->counters) warp.block->counters->count_shared(access, span);
  if (warp.block->timer) warp.block->timer->access_shared(access, span);
}

void watch_arrival(Warp& warp, const Op* op, u32 id, u32 threads) {
  const Barrier& barrier = warp.block->barriers[id];
  if (warp.block->checks & kBarriers && barrier.arrived && barrier.expected * kLanes != threads)
    fail(warp, op, first_lane(warp.mask), Status::kIllegalInstruction,
         "warps disagree on how many threads barrier %u is for", id);
  if (warp.block->watch && threads) warp.block->watch->arrive(warp.index, id);
}

void watch_release(Block& block, u32 id) {
  const Barrier& barrier = block.barriers[id];
  if (block.timer) block.timer->release_barrier(block, barrier.arrived);
  if (block.order) block.order->barrier(block);
  if (barrier.expected) {
    for_each_lane(barrier.arrived, [&](u32 index) {
      const Warp& warp = block.warps[index];
      if (block.watch && warp.state == Warp::kAtBarrier && warp.barrier == id) block.watch->pass(index, id);
    });
    return;
  }
  const Kernel& kernel = *block.launch->kernel;
  const Warp& waiting = block.warps[first_lane(barrier.arrived)];
  for (const Op* exit : block.exits)
    if (went_round(kernel, barrier.op, exit))
      fail(waiting, barrier.op, first_lane(waiting.mask), Status::kIllegalInstruction,
           "only some threads reach a barrier, while others go round it to %s,", kernel.describe(exit).c_str());
  block.exits.clear();
  if (block.watch) block.watch->order_block();
}

void watch_exit(Warp& warp, const Op* op) {
  Block& block = *warp.block;
  if (!(block.checks & kBarriers)) return;
  if (!std::count(block.exits.begin(), block.exits.end(), op)) block.exits.push_back(op);
  for (const Strand* strand = warp.strands; strand < warp.strands + warp.strand_count; ++strand)
    if (strand->state == Strand::kAwaitingLanes && warp.awaited & warp.mask &&
        went_round(*block.launch->kernel, strand->op, op))
      fail(warp, strand->op, first_lane(strand->lanes), Status::kIllegalInstruction,
           "only lanes 0x%08x reach a warp operation or barrier, while lanes 0x%08x go round it,", strand->lanes,
           warp.mask);
}

}  // namespace emulator
