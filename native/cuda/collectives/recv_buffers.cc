#include "native/cuda/collectives/recv_buffers.h"

#include <algorithm>
#include <cstring>

namespace octavo::cuda {
namespace {

static_assert(kMaxRanks == ProcessGroup::kMaxSize && kRecvBufferBytes <= ProcessGroup::kMailboxBytes);

uint8_t* allocate_recv_buffer(Device& device) {
  CUdeviceptr recv_buffer;
  OCTAVO_CUDA(cuMemAlloc, &recv_buffer, kPeerRecvBufferBytes);
  OCTAVO_CUDA(cuMemsetD8Async, recv_buffer, 0, kPeerRecvBufferBytes, device.context().stream());
  device.context().synchronize();
  return reinterpret_cast<uint8_t*>(recv_buffer);
}

class PeerRecvBuffers final : public RecvBuffers {
 public:
  PeerRecvBuffers(Device& device, const std::vector<int>& ordinals) : rank_(device.tp_group().rank()) {
    ProcessGroup& tp_group = device.tp_group();
    const auto all_well = [&] { return std::ranges::max(tp_group.exchange(fault_.kind)) == 0; };
    fault_ = check_access(device, ordinals);
    if (!all_well()) return;
    fault_ = export_own(device);
    if (!all_well()) return;
    for (int peer = 0; peer < tp_group.size() && !fault_; peer++) {
      if (peer != rank_) fault_ = map_peer(tp_group, peer);
    }
  }

  // An owner must not free memory that a peer still maps, and a peer may be slow or dead. So this rank's own buffer is
  // left for the driver to free with the context.
  ~PeerRecvBuffers() override {
    for (int peer = 0; peer < kMaxRanks; peer++) {
      if (peer != rank_ && recv_buffers_[peer]) driver().cuIpcCloseMemHandle(address(recv_buffers_[peer]));
    }
  }

 private:
  static Fault check_access(Device& device, const std::vector<int>& ordinals) {
    for (int peer = 0; peer < device.tp_group().size(); peer++) {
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
    recv_buffers_[rank_] = allocate_recv_buffer(device);
    const CUresult result =
        driver().cuIpcGetMemHandle(&handle_of(device.tp_group(), rank_), address(recv_buffers_[rank_]));
    return result == CUDA_SUCCESS ? Fault{} : Fault{Fault::kNotExported, rank_, result};
  }

  Fault map_peer(ProcessGroup& tp_group, int peer) {
    CUdeviceptr mapped;
    const CUresult result =
        driver().cuIpcOpenMemHandle(&mapped, handle_of(tp_group, peer), CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (result != CUDA_SUCCESS) return {Fault::kNotMapped, peer, result};
    recv_buffers_[peer] = reinterpret_cast<uint8_t*>(mapped);
    return {};
  }

  static CUipcMemHandle& handle_of(ProcessGroup& tp_group, int rank) {
    return *reinterpret_cast<CUipcMemHandle*>(tp_group.mailbox(rank));
  }

  int rank_;
};

// As with peers, a rank's own is left for the driver to free with the context.
class SameContextRecvBuffers final : public RecvBuffers {
 public:
  explicit SameContextRecvBuffers(Device& device) {
    ProcessGroup& tp_group = device.tp_group();
    const auto address_of = [&](int rank) -> uint8_t*& { return *reinterpret_cast<uint8_t**>(tp_group.mailbox(rank)); };
    address_of(tp_group.rank()) = allocate_recv_buffer(device);
    tp_group.barrier();
    for (int rank = 0; rank < tp_group.size(); rank++) recv_buffers_[rank] = address_of(rank);
  }
};

class HostRecvBuffers final : public RecvBuffers {
 public:
  explicit HostRecvBuffers(ProcessGroup& tp_group) {
    // The first write to a page places it, so a receive buffer lies near its reader's process.
    std::memset(tp_group.mailbox(tp_group.rank()), 0, ProcessGroup::kMailboxBytes);
    tp_group.barrier();
    const PinnedRange& pinned = pinned_.emplace(tp_group.mailbox(0), tp_group.size() * ProcessGroup::kMailboxBytes);
    if (pinned.result() != CUDA_SUCCESS) {
      fault_ = {Fault::kNotPinned, tp_group.rank(), pinned.result()};
      return;
    }
    for (int rank = 0; rank < tp_group.size(); rank++)
      recv_buffers_[rank] = pinned.on_device() + rank * ProcessGroup::kMailboxBytes;
  }

  bool has_ring() const override { return false; }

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

std::unique_ptr<RecvBuffers> open_peer_recv_buffers(Device& device, const std::vector<int>& ordinals,
                                                    bool one_context) {
  if (one_context) return std::make_unique<SameContextRecvBuffers>(device);
  return std::make_unique<PeerRecvBuffers>(device, ordinals);
}

std::unique_ptr<RecvBuffers> open_host_recv_buffers(ProcessGroup& tp_group) {
  return std::make_unique<HostRecvBuffers>(tp_group);
}

}  // namespace octavo::cuda
