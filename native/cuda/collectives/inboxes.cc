#include "native/cuda/collectives/inboxes.h"

#include <algorithm>
#include <cstring>

namespace octavo::cuda {
namespace {

static_assert(kMaxRanks == Team::kMaxSize && kInboxBytes <= Team::kMailboxBytes);

uint8_t* allocate_inbox(Device& device) {
  CUdeviceptr inbox;
  OCTAVO_CUDA(cuMemAlloc, &inbox, kInboxBytes);
  OCTAVO_CUDA(cuMemsetD8Async, inbox, 0, kInboxBytes, device.context().stream());
  device.context().synchronize();
  return reinterpret_cast<uint8_t*>(inbox);
}

class PeerInboxes final : public Inboxes {
 public:
  PeerInboxes(Device& device, const std::vector<int>& ordinals) : rank_(device.team().rank()) {
    Team& team = device.team();
    const auto all_well = [&] { return std::ranges::max(team.exchange(fault_.kind)) == 0; };
    fault_ = check_access(device, ordinals);
    if (!all_well()) return;
    fault_ = export_own(device);
    if (!all_well()) return;
    for (int peer = 0; peer < team.size() && !fault_; peer++) {
      if (peer != rank_) fault_ = map_peer(team, peer);
    }
  }

  // An owner must not free memory that a peer still maps, and a peer may be slow or dead. So this rank's own inbox is
  // left for the driver to free with the context.
  ~PeerInboxes() override {
    for (int peer = 0; peer < kMaxRanks; peer++) {
      if (peer != rank_ && inboxes_[peer]) driver().cuIpcCloseMemHandle(address(inboxes_[peer]));
    }
  }

 private:
  static Fault check_access(Device& device, const std::vector<int>& ordinals) {
    for (int peer = 0; peer < device.team().size(); peer++) {
      if (ordinals[peer] == device.ordinal()) continue;
      CUdevice other;
      int allowed;
      OCTAVO_CUDA(cuDeviceGet, &other, ordinals[peer]);
      OCTAVO_CUDA(cuDeviceCanAccessPeer, &allowed, device.context().handle(), other);
      if (!allowed) return {Fault::kNoAccess, peer};
    }
    return {};
  }

  Fault export_own(Device& device) {
    inboxes_[rank_] = allocate_inbox(device);
    const CUresult result = driver().cuIpcGetMemHandle(&handle_of(device.team(), rank_), address(inboxes_[rank_]));
    return result == CUDA_SUCCESS ? Fault{} : Fault{Fault::kNotExported, rank_, result};
  }

  Fault map_peer(Team& team, int peer) {
    CUdeviceptr mapped;
    const CUresult result =
        driver().cuIpcOpenMemHandle(&mapped, handle_of(team, peer), CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (result != CUDA_SUCCESS) return {Fault::kNotMapped, peer, result};
    inboxes_[peer] = reinterpret_cast<uint8_t*>(mapped);
    return {};
  }

  static CUipcMemHandle& handle_of(Team& team, int rank) {
    return *reinterpret_cast<CUipcMemHandle*>(team.mailbox(rank));
  }

  int rank_;
};

// As with peers, a rank's own is left for the driver to free with the context.
class SameContextInboxes final : public Inboxes {
 public:
  explicit SameContextInboxes(Device& device) {
    Team& team = device.team();
    const auto address_of = [&](int rank) -> uint8_t*& { return *reinterpret_cast<uint8_t**>(team.mailbox(rank)); };
    address_of(team.rank()) = allocate_inbox(device);
    team.barrier();
    for (int rank = 0; rank < team.size(); rank++) inboxes_[rank] = address_of(rank);
  }
};

class HostInboxes final : public Inboxes {
 public:
  explicit HostInboxes(Team& team) {
    // The first write to a page places it, so an inbox lies near its reader's process.
    std::memset(team.mailbox(team.rank()), 0, Team::kMailboxBytes);
    team.barrier();
    const PinnedRange& pinned = pinned_.emplace(team.mailbox(0), team.size() * Team::kMailboxBytes);
    if (pinned.result() != CUDA_SUCCESS) {
      fault_ = {Fault::kNotPinned, team.rank(), pinned.result()};
      return;
    }
    for (int rank = 0; rank < team.size(); rank++) inboxes_[rank] = pinned.on_device() + rank * Team::kMailboxBytes;
  }

 private:
  std::optional<PinnedRange> pinned_;
};

}  // namespace

PinnedRange::PinnedRange(void* host, size_t bytes)
    : host_(host), result_(driver().cuMemHostRegister(host, bytes, CU_MEMHOSTREGISTER_DEVICEMAP)) {
  if (result_ == CUDA_SUCCESS) OCTAVO_CUDA(cuMemHostGetDevicePointer, &on_device_, host, 0);
}

PinnedRange::~PinnedRange() {
  if (result_ == CUDA_SUCCESS) driver().cuMemHostUnregister(host_);
}

std::unique_ptr<Inboxes> open_peer_inboxes(Device& device, const std::vector<int>& ordinals, bool one_context) {
  if (one_context) return std::make_unique<SameContextInboxes>(device);
  return std::make_unique<PeerInboxes>(device, ordinals);
}

std::unique_ptr<Inboxes> open_host_inboxes(Team& team) { return std::make_unique<HostInboxes>(team); }

}  // namespace octavo::cuda
