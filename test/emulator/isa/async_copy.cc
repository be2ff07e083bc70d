// cp.async. The bytes move at once; under the race check, touching them before the wait is an error.
#include "isa/lanewise.h"
#include "isa/spaces.h"
#include "timing/launch_timer.h"
#include "watch/shared_watch.h"

namespace emulator {
namespace {

// shared address, global address, bytes to read, the two displacements
template <u32 kBytes>
const Op* run_async_copy(Warp& warp, const Op* op) {
  const u32* sizes = warp.slot(op->words[2]);
  Span to;
  locate<Space::kShared>(warp, {op, op->words[0], i32(op->words[3]), kBytes, Intent::kAsyncWrite}, warp.mask, to);
  Access read{op, op->words[1], i32(op->words[4]), kBytes, Intent::kRead};
  u8* const shared = to.base;
  const u32 whole = warp.mask & lanes_where([&](u32 lane) { return sizes[lane] == kBytes; });
  if (whole)
    for_each_span<Space::kGlobal>(warp, read, whole, [&](const Span& from) {
      const u8* const global = from.base;
      for_most_lanes(from.lanes, [&](u32 lane) {
        memcpy(shared + to.offsets.lane[lane], global + from.offsets.lane[lane], kBytes);
      });
    });
  for_each_lane(warp.mask & ~whole, [&](u32 lane) {
    const u32 size = sizes[lane];
    if (size > kBytes)
      fail(warp, op, lane, Status::kIllegalInstruction, "cp.async reads %u bytes for a copy of %u", size, kBytes);
    memset(shared + to.offsets.lane[lane], 0, kBytes);
    if (size && (warp.slot(read.address)[lane] + read.displacement) % kBytes)
      fail(warp, op, lane, Status::kMisaligned, "misaligned source of a cp.async of %u bytes", kBytes);
    for (u32 i = 0; i < size; ++i) {
      Span from;
      locate<Space::kGlobal>(warp, {op, read.address, i32(read.displacement + i), 1, Intent::kRead}, 1u << lane, from);
      shared[to.offsets.lane[lane] + i] = from.base[from.offsets.lane[lane]];
    }
  });
  return op + 1;
}

const Op* run_commit(Warp& warp, const Op* op) {
  if (warp.block->watch) warp.block->watch->commit_copies(warp);
  if (warp.block->timer) warp.block->timer->commit_copies();
  return op + 1;
}

const Op* run_wait(Warp& warp, const Op* op) {
  if (warp.block->watch) warp.block->watch->await_copies(warp, op->words[0]);
  if (warp.block->timer) warp.block->timer->await_copies(op->words[0]);
  return op + 1;
}

void decode_copy(Instruction& in) {
  const u32 arguments = in.argument_count() - in.take("L2::cache_hint"), bytes = in.literal(2);
  ignore_cache_hints(in);
  in.need_one_of("shared shared::cta");
  in.need_one_of("global");
  const Address to = in.address(0, Space::kShared), from = in.address(1, Space::kGlobal);
  Operand size = arguments > 3 ? in.source(3, kU32) : constant(bytes);
  if (arguments > 3 && in.is_predicate(size))
    size = computed(in, [](bool ignored, u32 whole) { return ignored ? 0 : whole; }, {size, constant(bytes)});
  in.emit(bytes == 4    ? run_async_copy<4>
          : bytes == 8  ? run_async_copy<8>
          : bytes == 16 ? run_async_copy<16>
                        : nullptr,
          {}, {to.base, from.base, size}, {u32(to.displacement), u32(from.displacement)});
}

}  // namespace

bool decode_async_copy(Instruction& in) {
  if (in.name != "cp" || !in.take("async")) return false;
  const bool wait_all = in.take("wait_all");
  if (wait_all || in.take("commit_group")) {
    in.emit(run_commit, {}, {});
    if (wait_all) in.emit(run_wait, {}, {}, {0});
  } else if (in.take("wait_group")) {
    in.emit(run_wait, {}, {}, {u32(in.literal(0))});
  } else {
    decode_copy(in);
  }
  return true;
}

}  // namespace emulator
