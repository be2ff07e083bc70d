// A block runs until it ends or all its warps spin; only then does another start, up to as many as the card would
// hold. So memory and cache go to one block at a time, and blocks that wait for each other still meet.
#include "machine/grid.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <numeric>

#include "machine/flow.h"
#include "machine/lanes.h"
#include "timing/launch_timer.h"
#include "watch/counters.h"
#include "watch/global_order.h"
#include "watch/shared_watch.h"

namespace emulator {
namespace {

struct Resident {
  Block block{};
  SharedWatch watch;
  Dim3 shape{0, 0, 0};  // what the warps' thread values were made for
  std::unique_ptr<Slot[]> shared{new Slot[kMaxSharedPerSm / sizeof(Slot)]};
};

// Registers and local memory, handed out newest first: warps that run one after another share one warm frame.
class Frames {
 public:
  void resize(u64 bytes) {
    if (bytes > bytes_) all_.clear(), bytes_ = bytes;
    free_.clear();
    for (auto frame = all_.rbegin(); frame != all_.rend(); ++frame) free_.push_back(frame->get()->lane);
  }
  u8* take() {
    if (free_.empty()) return reinterpret_cast<u8*>(all_.emplace_back(new Slot[bytes_ / sizeof(Slot) + 1]()).get());
    void* frame = free_.back();
    free_.pop_back();
    return static_cast<u8*>(frame);
  }
  void give_back(u8* frame) { free_.push_back(frame); }

 private:
  u64 bytes_ = 0;
  std::vector<std::unique_ptr<Slot[]>> all_;
  std::vector<void*> free_;
};

thread_local Frames frame_pool;
thread_local std::vector<std::unique_ptr<Resident>> resident_pool;
thread_local u64 launches_run = 0;

void fill_dimensions(Block& block, BlockValue first, Dim3 value) {
  fill_lanes(block.values[first], value.x);
  fill_lanes(block.values[first + 1], value.y);
  fill_lanes(block.values[first + 2], value.z);
}

Dim3 position_in(Dim3 size, u64 index) {
  return {u32(index % size.x), u32(index / size.x % size.y), u32(index / size.x / size.y)};
}

class Grid {
 public:
  explicit Grid(const Launch& launch)
      : launch_(launch),
        kernel_(*launch.kernel),
        threads_(launch.block.volume()),
        warps_((threads_ + kLanes - 1) / kLanes),
        total_(launch.grid.volume()),
        capacity_(settings().card(launch_.device).multiprocessors * blocks_per_multiprocessor(launch)),
        shuffled_(settings().checks & kOrder),
        random_(settings().seed * 0x2545f4914f6cdd1d + ++launches_run) {
    frames_.resize(u64(kernel_.slots) * kSlotBytes + u64(kernel_.local_bytes) * kLanes);
    if (is_counting() && !launch.timed) counters_ = std::make_unique<WorkCounters>();
    if (launch.timed) timer_ = std::make_unique<LaunchTimer>(launch, blocks_per_multiprocessor(launch));
    if (settings().checks & kFences) global_order_ = std::make_unique<GlobalOrder>(launch);
    if (!shuffled_) return;
    order_.resize(total_);
    std::iota(order_.begin(), order_.end(), 0);
    shuffle(order_.data(), total_);
  }

  void run(const std::atomic<bool>& abandoned) {
    u64 idle_since = 0;
    for (u32 idle_rounds = 0; started_ < total_ || !spinning_.empty();) {
      progressed_ = false;
      std::erase_if(spinning_, [&](Block* block) { return advance(*block); });
      while (started_ < total_ && spinning_.size() < capacity_) {
        Block& block = start_block();
        if (!advance(block)) spinning_.push_back(&block);
      }
      if (progressed_ || spinning_.empty()) {
        idle_rounds = 0;
        continue;
      }
      if (abandoned) raise(Status::kLaunchFailed, "kernel %s was abandoned", kernel_.name.c_str());
      if (idle_rounds == 0) idle_since = monotonic_nanoseconds();
      const double idle_seconds = (monotonic_nanoseconds() - idle_since) * 1e-9;
      if (idle_seconds > settings().deadlock_seconds) report_spin();
      // Sleeping for a share of the time already waited keeps both the delay and the wasted rounds small.
      if (++idle_rounds < 3)
        sched_yield();
      else
        usleep(std::clamp(idle_seconds * 1e6 / 4, 50.0, 5000.0));
    }
    if (counters_) counters_->report(launch_, capacity_ / settings().card(launch_.device).multiprocessors);
    if (timer_) timer_->report();
    if (global_order_) global_order_->end();
  }

 private:
  u32 random_below(u64 limit) {
    u64 mixed = random_ += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return (mixed >> 32) * limit >> 32;
  }

  void shuffle(u32* values, u64 count) {
    for (u64 i = count; i > 1; --i) std::swap(values[i - 1], values[random_below(i)]);
  }

  Block& prepare_block() {
    if (prepared_ == resident_pool.size()) resident_pool.emplace_back(new Resident);
    Resident& resident = *resident_pool[prepared_++];
    Block& block = resident.block;
    block.launch = &launch_;
    block.checks = settings().checks;
    block.watch = block.checks & (kRaces | kUnwritten) ? &resident.watch : nullptr;
    block.counters = counters_.get();
    block.timer = timer_.get();
    block.order = global_order_.get();
    block.watched = block.checks & ~kOrder || block.counters || block.timer;
    block.shared = reinterpret_cast<u8*>(resident.shared.get());
    block.shared_end = kSharedReserved + kernel_.static_shared_bytes + launch_.dynamic_shared_bytes;
    fill_dimensions(block, kBlockSize, launch_.block);
    fill_dimensions(block, kGridSize, launch_.grid);
    fill_lanes(block.values[kDynamicSharedBytes], launch_.dynamic_shared_bytes);
    fill_lanes(block.values[kDynamicSharedAddress], kSharedReserved + kernel_.static_shared_bytes);
    std::fill_n(block.barriers, Block::kBarrierCount, Barrier{});
    if (resident.shape == launch_.block) return block;
    resident.shape = launch_.block;
    block.warps.resize(warps_);
    for (u32 index = 0; index < warps_; ++index) {
      Warp& warp = block.warps[index];
      warp.block = &block;
      warp.index = index;
      warp.areas[kConstants] = constant_area() - kConstants;
      warp.areas[kBlockValues] = reinterpret_cast<u8*>(block.values) - kBlockValues;
      warp.areas[kThreadValues] = reinterpret_cast<u8*>(warp.thread_values) - kThreadValues;
      fill_lanes(warp.thread_values[kWarpIndex], index);
      for (u32 lane = 0; lane < kLanes; ++lane) {
        const u32 thread = index * kLanes + lane, row = thread / launch_.block.x;
        warp.thread_values[kThreadIndex][lane] = thread % launch_.block.x;
        warp.thread_values[kThreadIndex + 1][lane] = row % launch_.block.y;
        warp.thread_values[kThreadIndex + 2][lane] = row / launch_.block.y;
      }
    }
    return block;
  }

  Block& start_block() {
    if (idle_.empty()) idle_.push_back(&prepare_block());
    Block& block = *idle_.back();
    idle_.pop_back();
    block.index = position_in(launch_.grid, shuffled_ ? order_[started_] : started_);
    fill_dimensions(block, kBlockIndex, block.index);
    fill_lanes(block.values[kSmIndex], started_++ % settings().card(launch_.device).multiprocessors);
    block.live_warps = warps_;
    block.exits.clear();
    if (block.watch) block.watch->start_block(block);
    if (timer_) timer_->start_block(block);
    if (global_order_) global_order_->start_block(block);
    for (Warp& warp : block.warps) {
      const u32 threads = threads_ - warp.index * kLanes;
      warp.mask = warp.alive = threads >= kLanes ? kAllLanes : (1u << threads) - 1;
      warp.areas[kRegisters] = nullptr;
      warp.next = kernel_.code.data();
      warp.first_ready = kernel_.code.data() + kernel_.code.size();
      warp.state = Warp::kReady;
      warp.strand_count = warp.polls = warp.awaited = 0;
    }
    return block;
  }

  void run_warp(Warp& warp) {
    if (!warp.areas[kRegisters]) {
      warp.areas[kRegisters] = frames_.take();
      warp.local = warp.areas[kRegisters] + kernel_.slots * kSlotBytes;
    }
    const Op* op = warp.next;
    if (timer_) timer_->run(warp, std::exchange(op, nullptr));
    for (WorkCounters* counters = counters_.get(); counters && op; op = op->run(warp, op)) {
      counters->warp_instructions += kernel_.site(op).instructions;
      counters->thread_instructions += kernel_.site(op).instructions * __builtin_popcount(warp.mask);
    }
    while (op) op = op->run(warp, op);
    if (warp.state == Warp::kDone) frames_.give_back(warp.areas[kRegisters]);
  }

  // Runs a block as far as it goes, and says whether it ended.
  bool advance(Block& block) {
    u32 order[kLanes];
    std::iota(order, order + warps_, 0);
    for (Warp& warp : block.warps)
      if (warp.state == Warp::kNapping) warp.state = Warp::kReady;
    block.progressed = false;
    for (bool ran = true; ran && block.live_warps;) {
      ran = false;
      if (shuffled_) shuffle(order, warps_);
      for (u32 i = 0; i < warps_; ++i) {
        Warp& warp = block.warps[order[i]];
        if (warp.state == Warp::kReady) run_warp(warp), ran = true;
      }
    }
    progressed_ |= block.progressed;
    if (block.live_warps) {
      if (!find_warp(block, Warp::kNapping)) report_barrier(block);
      return false;
    }
    std::fill_n(block.barriers, Block::kBarrierCount, Barrier{});
    if (timer_) timer_->end_block(block);
    idle_.push_back(&block);
    return true;
  }

  static const Warp* find_warp(const Block& block, Warp::State state) {
    for (const Warp& warp : block.warps)
      if (warp.state == state) return &warp;
    return nullptr;
  }

  [[noreturn]] static void report_barrier(const Block& block) {
    const Warp& warp = *find_warp(block, Warp::kAtBarrier);
    fail(warp, warp.next - 1, first_lane(warp.mask), Status::kTimeout, "deadlock: only warps 0x%x reach barrier %u",
         block.barriers[warp.barrier].arrived, warp.barrier);
  }

  [[noreturn]] void report_spin() const {
    const Warp& warp = *find_warp(*spinning_.front(), Warp::kNapping);
    fail(warp, warp.next - 1, first_lane(warp.mask), Status::kTimeout,
         "deadlock: all %zu resident blocks have spun for %g s, and %lu more cannot start,", spinning_.size(),
         settings().deadlock_seconds, total_ - started_);
  }

  const Launch& launch_;
  const Kernel& kernel_;
  const u32 threads_, warps_;
  const u64 total_, capacity_;
  const bool shuffled_;
  Frames& frames_ = frame_pool;
  u64 random_, started_ = 0, prepared_ = 0;
  bool progressed_ = false;
  std::unique_ptr<WorkCounters> counters_;
  std::unique_ptr<LaunchTimer> timer_;
  std::unique_ptr<GlobalOrder> global_order_;
  std::vector<u32> order_;
  std::vector<Block*> idle_, spinning_;
};

}  // namespace

u32 blocks_per_multiprocessor(const Launch& launch) {
  const Kernel& kernel = *launch.kernel;
  const Card& card = settings().card(launch.device);
  const u32 warps = (launch.block.volume() + kLanes - 1) / kLanes;
  const u32 shared = round_up(kSharedReserved + kernel.static_shared_bytes + u64(launch.dynamic_shared_bytes), 128);
  // Each quarter of an SM allocates its registers to warps, 256 at a time.
  const u32 warp_registers = round_up(std::max(kernel.machine_registers, 1u) * kLanes, 256);
  const u32 warps_by_registers = kRegistersPerSm / 4 / warp_registers * 4;
  return std::min(
      {card.blocks_per_sm, card.warps_per_sm / warps, warps_by_registers / warps, card.shared_per_sm / shared});
}

void run_grid(const Launch& launch, const std::atomic<bool>& abandoned) { Grid(launch).run(abandoned); }

}  // namespace emulator
