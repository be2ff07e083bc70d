#include "isa/branches.h"

#include "machine/flow.h"
#include "machine/lanes.h"

namespace emulator {

const Op* run_jump(Warp& warp, const Op* op) { return jump(warp, op + i32(op->words[0])); }

const Op* run_branch(Warp& warp, const Op* op) {
  const u32 taken = warp.predicate(op->words[0]) & warp.mask;
  if (taken == warp.mask) return jump(warp, op + i32(op->words[1]));
  if (taken == 0) return jump(warp, op + i32(op->words[2]));
  park(warp, op + i32(op->words[1]), taken, Strand::kReady);
  park(warp, op + i32(op->words[2]), warp.mask & ~taken, Strand::kReady);
  return resume(warp);
}

const Op* run_table(Warp& warp, const Op* op) {
  const u32* indices = warp.slot(op->words[0]);
  for (u32 left = warp.mask; left;) {
    const u32 index = indices[first_lane(left)];
    if (index >= op->words[1])
      fail(warp, op, first_lane(left), Status::kIllegalInstruction, "a branch to entry %u of a table of %u", index,
           op->words[1]);
    const u32 same = left & lanes_where([&](u32 lane) { return indices[lane] == index; });
    park(warp, op + i32((*op)[2 + index]), same, Strand::kReady);
    left &= ~same;
  }
  return resume(warp);
}

const Op* run_guarded(Warp& warp, const Op* op) {
  const u32 running = warp.mask, chosen = (warp.predicate(op->words[0]) ^ op->words[1]) & running;
  if (chosen == running) return op + 1;
  if (chosen) {
    warp.mask = chosen;
    op[1].run(warp, op + 1);
    warp.mask = running;
  }
  return op + 1 + op->words[2];
}

}  // namespace emulator
