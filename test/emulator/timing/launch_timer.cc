#include "timing/launch_timer.h"

#include <algorithm>

#include "timing/log.h"

namespace emulator {
namespace {

const Card& timed_card(const Launch& launch) {
  const Card& card = settings().card(launch.device);
  if (!card.speeds) raise(Status::kInvalidValue, "the timing model has no constants for the %s", card.name);
  return card;
}

void raise_to(Cycles& time, Cycles least) { time = std::max(time, least); }

std::string by_device(const std::map<int, u64>& bytes) {
  std::string json;
  for (const auto& [device, count] : bytes) json += format("%s[%d,%lu]", json.empty() ? "" : ",", device, count);
  return "[" + json + "]";
}

}  // namespace

LaunchTimer::LaunchTimer(const Launch& launch, u32 blocks_per_multiprocessor)
    : launch_(launch),
      kernel_(*launch.kernel),
      card_(timed_card(launch)),
      ghz_(launch.timed->at_prefill_clock ? card_.speeds->prefill_ghz : card_.speeds->decode_ghz),
      link_latency_(kLinkLatencyNs * ghz_),
      fence_cycles_((kFencedAtomicNs * ghz_ - card_.speeds->l2_latency) / 2),
      traffic_(card_, launch.device, link_latency_),
      multiprocessors_(card_.multiprocessors) {
  for (u32 slot = 0; slot < card_.multiprocessors * blocks_per_multiprocessor; ++slot) vacancies_.push({0, slot});
}

void LaunchTimer::start_block(Block& block) {
  const auto [start, slot] = vacancies_.top();
  vacancies_.pop();
  auto& [clock, held] = blocks_[&block];
  held = slot;
  clock.phase_start = start;
  clock.multiprocessor = slot % card_.multiprocessors;
  std::ranges::fill(clock.issued, 0), std::ranges::fill(clock.tensor_free, 0);
  clock.warps.resize(block.warps.size());
  for (WarpClock& warp : clock.warps) {
    warp.now = warp.load_floor = start;
    warp.sent = warp.open_copies = warp.hops = 0;
    warp.slept = warp.awaits_peer = false;
    warp.copy_groups.clear();
    warp.registers.assign(kernel_.slots, 0);
  }
}

void LaunchTimer::run(Warp& warp, const Op* op) {
  block_ = &blocks_.at(warp.block).first;
  clock_ = &block_->warps[warp.index];
  for (bool guarded = false; op;) {
    const Site& site = kernel_.site(op);
    issue(warp, op, site);
    if (site.unit != Unit::kGuard) {
      const Op* next = op->run(warp, op);
      retire(op, site, std::exchange(guarded, false));
      op = next;
      continue;
    }
    // Unless every lane passes it, a guard runs the operation itself. That issues whatever the lanes.
    const Site& inner = kernel_.site(op + 1);
    guarded = ((warp.predicate(op->words[0]) ^ op->words[1]) & warp.mask) == warp.mask;
    if (!guarded) issue(warp, op + 1, inner);
    const Op* next = op->run(warp, op);
    if (!guarded) retire(op + 1, inner, true);
    op = next;
  }
}

void LaunchTimer::issue(Warp& warp, const Op* op, const Site& site) {
  WarpClock& clock = *clock_;
  Multiprocessor& multiprocessor = multiprocessors_[block_->multiprocessor];
  const u32 scheduler = warp.index % kSchedulers;
  // How often a poll fails depends on the host, so only the last one counts.
  if (site.heads_spin_loop) {
    if (std::exchange(clock.slept, false)) {
      clock.load_floor = clock.now = clock.loop_entry;
      for (Cycles& time : clock.registers) time = std::min(time, clock.now);
      multiprocessor.instructions -= clock.loop_instructions;
      block_->issued[scheduler] -= clock.loop_instructions;
    }
    clock.loop_entry = clock.now, clock.loop_instructions = 0;
  }
  site_ = &site;
  start_ = clock.load_floor;
  for (u32 i = site.results; i < u32(site.results + site.sources); ++i)
    if (((*op)[i] & 3) == kRegisters) raise_to(start_, clock.registers[(*op)[i] / kSlotBytes]);
  ready_ = start_;
  if (site.unit == Unit::kMove || site.unit == Unit::kGuard || !site.issues) return;

  const u32 count = site.unit == Unit::kDivision ? kDivisionInstructions : 1;
  multiprocessor.instructions += count, block_->issued[scheduler] += count, clock.loop_instructions += count;
  raise_to(clock.now, start_);
  if (site.unit == Unit::kMma) {
    ++multiprocessor.mmas;
    Cycles& free = block_->tensor_free[scheduler];
    free = (free ? free : clock.now) + kMmaCycles;
    ready_ = clock.now = std::max(clock.now + kMmaCycles, free);
    return;
  }
  clock.now += count * kInstructionCycles;
  ready_ += site.unit == Unit::kShuffle ? kShuffleCycles
            : site.unit == Unit::kRedux ? kReduxCycles
                                        : count * kInstructionCycles;
  clock.slept |= site.unit == Unit::kSleep;
  if (site.unit == Unit::kBranch) clock.load_floor = clock.now;
  if (site.releases) fence(), start_ = clock.now;
}

void LaunchTimer::retire(const Op* op, const Site& site, bool guarded) {
  if (site.acquires_atomically && site.results > 0) fence(), ready_ = clock_->now;
  for (u32 i = 0; i < site.results; ++i) {
    Cycles& time = clock_->registers[(*op)[i] / kSlotBytes];
    time = guarded ? std::max(time, ready_) : ready_;
  }
}

void LaunchTimer::access_global(const Access& access, const Allocation& allocation, const Span& span) {
  WarpClock& clock = *clock_;
  const bool is_plain_load = access.intent == Intent::kRead;
  if (!is_plain_load || site_->results == 0) start_ = clock.now = std::max(clock.now, start_);
  if (site_->system_scope && !writes(access.intent)) {
    // What is read from a peer was stored there, and crosses the link with the load.
    const bool remote = allocation.device != launch_.device && clock.sent > 0;
    start_ = clock.now = std::max(clock.now, clock.sent - (remote ? link_latency_ : 0));
    clock.hops += std::exchange(clock.awaits_peer, false);
  }
  // The traffic of polls, like their number, would depend on the host.
  if (access.intent == Intent::kVolatileRead && access.width <= 4)
    return raise_to(ready_, start_ + card_.speeds->l2_latency);
  const bool cached_in_l1 = is_plain_load && !site_->bypasses_l1;
  const Cycles done = traffic_.access(block_->multiprocessor, start_, access, cached_in_l1, allocation, span);
  if (reads(access.intent)) raise_to(site_->results > 0 ? ready_ : clock.open_copies, done);
  if (site_->system_scope && writes(access.intent)) clock.sent = clock.now + link_latency_, clock.awaits_peer = true;
  if (!is_plain_load) clock.load_floor = clock.now;
}

void LaunchTimer::access_shared(const Access& access, const Span& span) {
  // Atomics on one bank take turns, and hold up the whole block. The counters hold other conflicts to a limit.
  u32 passes = 1;
  if (access.intent == Intent::kAtomic) {
    u32 by_bank[kLanes] = {};
    for_each_lane(span.lanes, [&](u32 lane) { raise_to(passes, ++by_bank[span.offsets.lane[lane] / 4 % kLanes]); });
    for (Cycles& issued : block_->issued) issued += passes;
  }
  if (reads(access.intent)) raise_to(ready_, start_ + kSharedCycles + passes - 1);
  if (writes(access.intent)) clock_->load_floor = clock_->now = std::max(clock_->now, start_);
}

void LaunchTimer::arrive_at_counter(const void* counter, bool is_last) {
  Cycles& latest = counters_[counter];
  raise_to(latest, ready_);
  if (is_last) ready_ = latest;
}

void LaunchTimer::commit_copies() { clock_->copy_groups.push_back(std::exchange(clock_->open_copies, 0)); }

void LaunchTimer::await_copies(u32 pending) {
  for (auto& groups = clock_->copy_groups; groups.size() > pending; groups.pop_front())
    raise_to(clock_->now, groups.front());
  clock_->load_floor = clock_->now;
}

Cycles LaunchTimer::end_phase(BlockClock& block, Cycles latest) {
  raise_to(latest, block.phase_start + std::ranges::max(block.issued));
  std::ranges::fill(block.issued, 0), std::ranges::fill(block.tensor_free, 0);
  return block.phase_start = latest;
}

void LaunchTimer::release_barrier(Block& block, u32 warps) {
  BlockClock& clock = blocks_.at(&block).first;
  Cycles latest = 0, sent = 0;
  for_each_lane(warps,
                [&](u32 warp) { raise_to(latest, clock.warps[warp].now), raise_to(sent, clock.warps[warp].sent); });
  latest = end_phase(clock, latest) + kSharedCycles;
  for_each_lane(warps, [&](u32 index) {
    WarpClock& warp = clock.warps[index];
    warp.now = warp.load_floor = latest, warp.sent = sent;
  });
}

void LaunchTimer::end_block(Block& block) {
  auto& [clock, slot] = blocks_.at(&block);
  Cycles latest = 0;
  for (const WarpClock& warp : clock.warps) raise_to(latest, warp.now), raise_to(hops_, warp.hops);
  latest = end_phase(clock, latest);
  raise_to(end_, latest);
  vacancies_.push({latest, slot});
}

void LaunchTimer::report() const {
  const Speeds& speeds = *card_.speeds;
  const double dram_rate = speeds.dram_bytes_per_ns / ghz_, l2_rate = speeds.l2_bytes_per_ns / ghz_;
  const auto busiest = [&](auto count) { return double(std::ranges::max(multiprocessors_, {}, count).*count); };
  // Whatever a read waits in a queue delays all that follows it. One that queues behind prefetches takes twice as long.
  const double behind_prefetches = traffic_.prefetched_bytes && traffic_.dram_reads.bytes() ? speeds.dram_latency : 0;
  const double chain = end_ + behind_prefetches;
  const std::pair<const char*, double> bounds[] = {
      {"latency", chain},
      {"dram", std::max(chain + traffic_.dram_reads.longest_wait(dram_rate), traffic_.dram.end(dram_rate))},
      {"l2", std::max(chain + traffic_.l2.longest_wait(l2_rate),
                      double(std::ranges::max(traffic_.l2_bytes_by_multiprocessor)) / kSmL2BytesPerCycle)},
      {"issue", busiest(&Multiprocessor::instructions) / kSchedulers},
      {"tensor", busiest(&Multiprocessor::mmas) * kMmaCycles / kSchedulers},
  };
  std::string times;
  for (const auto& [name, cycles] : bounds)
    times += format("%s\"%s\":%.3f", times.empty() ? "" : ",", name, cycles / ghz_ / 1000);
  log_timing(*launch_.timed, "kernel",
             format(R"("kernel":"%s","blocks":%lu,"dependent":%s,"bounds":{%s},"dramBytes":%lu,"prefetchedBytes":%lu,)"
                    R"("hops":%u,"stored":%s,"loaded":%s)",
                    kernel_.name.c_str(), launch_.grid.volume(), launch_.dependent ? "true" : "false", times.c_str(),
                    traffic_.dram.bytes(), traffic_.prefetched_bytes, hops_, by_device(traffic_.stored_to).c_str(),
                    by_device(traffic_.loaded_from).c_str()));
}

}  // namespace emulator
