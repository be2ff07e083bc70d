// A happens-before check on global memory, for one launch. It finds:
//
//   - a read of what another block of the launch wrote, unless a release, an atomic or strong write, a strong read of
//     that and an acquire lie between, with barriers on either side where other warps take part;
//   - under dependent launch, any write before griddepcontrol.wait, and a read of what the launches ahead wrote that
//     comes before it or goes through the non-coherent cache.
//
// Each word has a stamp that names its last plain write. A warp is one thread here, and other processes are not seen.
#pragma once

#include <memory>
#include <unordered_map>
#include <unordered_set>

#include "machine/access.h"
#include "machine/memory.h"

namespace emulator {

class GlobalOrder {
 public:
  explicit GlobalOrder(const Launch& launch);

  void start_block(const Block& block);
  void access(Warp& warp, const Access& access, const Allocation& allocation, const Span& span);
  void fence(const Warp& warp);
  void barrier(const Block& block);
  void await_previous_launch(const Warp& warp);
  void end() const;

 private:
  // A warp's writes from one fence or barrier to the next.
  struct Epoch {
    u32 block;
    const Op* op;
  };
  using Epochs = std::vector<u32>;
  // The start of a list that only grows.
  struct Prefix {
    std::shared_ptr<const Epochs> list;
    size_t size;
  };
  // What has been released at an address.
  struct Published {
    std::shared_ptr<Epochs> list;
    std::unordered_set<u32> members;
  };
  struct WarpState {
    u32 epoch = 0;  // 0 until it writes
    bool has_waited = false;
    Epochs own;  // since the last barrier
    std::vector<Prefix> released, observed, acquired;
  };
  struct BlockState {
    u32 id;
    // Those that a barrier has ordered before all its warps.
    std::shared_ptr<Epochs> ordered;
    std::vector<Prefix> acquired;
    std::vector<bool> known;
    std::vector<WarpState> warps;
  };

  static void add(std::vector<Prefix>& to, const Prefix& prefix);
  static void release(BlockState& block, WarpState& warp);
  static void acquire(WarpState& warp);
  bool knows(BlockState& block, const WarpState& warp, u32 epoch) const;
  void synchronize(BlockState& block, WarpState& warp, const Access& access, const Site& site, const Span& span);
  void check_read(Warp& warp, const Access& access, u32 lane, u64 stamp);

  const Launch& launch_;
  const u64 id_;
  // The first of the launches that this one may overlap.
  u64 chain_start_;
  bool any_waited_ = false;
  u32 blocks_started_ = 0;
  std::vector<Epoch> epochs_{1};
  std::unordered_map<const Block*, BlockState> blocks_;
  std::unordered_map<const u8*, Published> published_;
};

}  // namespace emulator
