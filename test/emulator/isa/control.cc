// Barriers, fences, sleeping, hints that change nothing here, and ways to fail.
#include "isa/lanewise.h"
#include "isa/spaces.h"
#include "machine/flow.h"
#include "timing/launch_timer.h"
#include "watch/counters.h"
#include "watch/global_order.h"

namespace emulator {
namespace {

// barrier, threads, vote, whether to wait
const Op* run_barrier(Warp& warp, const Op* op) {
  if (lacks(warp, kAllLanes)) return await_lanes(warp, op);
  const u32 lane = first_lane(warp.mask), id = warp.slot(op->words[0])[lane], threads = warp.slot(op->words[1])[lane];
  if (id >= Block::kBarrierCount || threads % kLanes)
    fail(warp, op, lane, Status::kIllegalInstruction, "barrier %u for %u threads does not exist", id, threads);
  Barrier& barrier = warp.block->barriers[id];
  barrier.votes += __builtin_popcount(warp.predicate(op->words[2]) & warp.mask);
  barrier.voters += __builtin_popcount(warp.mask);
  if (op->words[3]) {
    warp.state = Warp::kAtBarrier;
    warp.barrier = id;
    warp.next = op + 1;
  }
  arrive(warp, op, id, threads);
  return op->words[3] ? nullptr : op + 1;
}

enum Tally : u32 { kCount, kAll, kAny };

const Op* run_tally(Warp& warp, const Op* op) {
  const u32 votes = warp.barrier_votes, tally = op->words[1];
  Slot values;
  fill_lanes(values, votes);
  if (tally == kCount)
    write_lanes(warp.slot(op->words[0]), values, warp.mask);
  else
    warp.set_predicate(op->words[0], (tally == kAll ? votes == warp.barrier_voters : votes) ? kAllLanes : 0);
  return op + 1;
}

void decode_barrier(Instruction& in) {
  in.ignore("cta aligned");
  if (in.take("warp") && in.take("sync")) return in.emit(run_warp_barrier, {}, {in.source(0, kU32)});
  const int kind = in.need_one_of("sync arrive red");
  const u32 reduces = kind == 2;
  const bool counted = in.argument_count() > 1 + 2 * reduces;
  in.emit(run_barrier, {},
          {in.source(reduces, kU32), counted ? in.source(reduces + 1, kU32) : constant(0),
           reduces ? in.source(in.argument_count() - 1, kPredicate) : constant(0)},
          {kind != 1});
  if (reduces) in.emit(run_tally, {in.result()}, {}, {u32(in.need_one_of("popc and or"))});
}

const Op* run_fence(Warp& warp, const Op* op) {
  if (warp.block->timer) warp.block->timer->fence();
  if (warp.block->order) warp.block->order->fence(warp);
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  return op + 1;
}

// Launches never overlap here, so only the check needs to know.
const Op* run_dependency_wait(Warp& warp, const Op* op) {
  if (warp.block->order) warp.block->order->await_previous_launch(warp);
  return op + 1;
}

const Op* run_nap(Warp& warp, const Op* op) { return nap(warp, op + 1); }

const Op* run_poll(Warp& warp, const Op* op) {
  constexpr u32 kPollsPerNap = 512;
  return ++warp.polls % kPollsPerNap ? op + 1 : nap(warp, op + 1);
}

const Op* run_nothing(Warp&, const Op* op) { return op + 1; }

// It moves nothing here, and as on a GPU it never faults.
const Op* run_prefetch(Warp& warp, const Op* op) {
  const Block& block = *warp.block;
  if (!block.counters && !block.timer) return op + 1;
  const u32 *low = warp.slot(op->words[0]), *high = low + kLanes;
  for_each_lane(warp.mask, [&](u32 lane) {
    const u64 address = (u64(high[lane]) << 32 | low[lane]) + i32(op->words[1]);
    block.counters ? block.counters->count_prefetch(address) : block.timer->prefetch(address);
  });
  return op + 1;
}

const Op* run_trap(Warp& warp, const Op* op) { fail(warp, op, first_lane(warp.mask), Status::kLaunchFailed, "trap"); }

}  // namespace

void emit_poll(Instruction& in) { in.emit(run_poll, {}, {}); }

const Op* run_unknown(Warp& warp, const Op* op) {
  fail(warp, op, first_lane(warp.mask), Status::kIllegalInstruction, "unknown instruction \"%s\"",
       warp.block->launch->kernel->unknown[op->words[0]].c_str());
}

bool decode_control(Instruction& in) {
  const Text name = in.name;
  if (name == "bar" || name == "barrier") {
    decode_barrier(in);
  } else if (name == "fence" || name == "membar") {
    take_ordering(in);
    in.take("gl");
    in.emit(run_fence, {}, {});
  } else if (name == "nanosleep") {
    in.emit(run_nap, {}, {});
  } else if (name == "trap" || name == "brkpt") {
    in.emit(run_trap, {}, {});
  } else if (name == "prefetch" && in.take("global")) {
    in.ignore_starting("");
    const Address line = in.address(0, Space::kGlobal);
    in.emit(run_prefetch, {}, {line.base}, {u32(line.displacement)});
  } else if (name == "griddepcontrol" && in.take("wait")) {
    in.emit(run_dependency_wait, {}, {});
  } else if (name == "prefetch" || name == "prefetchu" || name == "applypriority" || name == "griddepcontrol") {
    in.ignore_starting("");
    in.emit(run_nothing, {}, {});
  } else if (name == "createpolicy") {
    in.ignore_starting("");
    in.emit_copy(in.result(), constant(0), true);
  } else {
    return false;
  }
  return true;
}

}  // namespace emulator
