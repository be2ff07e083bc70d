// The memory that ranks write to each other through: kRecvBufferBytes for each rank, zero at first.
#pragma once

#include "kernels/cuda/collectives/params.h"
#include "native/cuda/collectives/fault.h"
#include "native/cuda/device.h"

namespace octavo::cuda {

// Memory of the process group's region, pinned so that this GPU can reach it.
class PinnedRange {
 public:
  PinnedRange(void* host, size_t bytes);
  ~PinnedRange();
  PinnedRange(const PinnedRange&) = delete;
  PinnedRange& operator=(const PinnedRange&) = delete;

  CUresult result() const { return result_; }
  uint8_t* on_device() const { return reinterpret_cast<uint8_t*>(on_device_); }

 private:
  void* host_;
  CUresult result_;
  CUdeviceptr on_device_ = 0;
};

// Every rank builds the same kind at the same time. They are ready once the ranks have agreed that none has a fault.
class RecvBuffers {
 public:
  virtual ~RecvBuffers() = default;

  uint8_t* of(int rank) const { return recv_buffers_[rank]; }
  // Whether they are kPeerRecvBufferBytes long.
  virtual bool has_ring() const { return true; }
  const Fault& fault() const { return fault_; }

 protected:
  uint8_t* recv_buffers_[kMaxRanks] = {};
  Fault fault_;
};

// In each rank's GPU, mapped into the other processes by CUDA IPC unless all ranks have one context.
std::unique_ptr<RecvBuffers> open_peer_recv_buffers(Device& device, const std::vector<int>& ordinals, bool one_context);

// In the process group's mailboxes.
std::unique_ptr<RecvBuffers> open_host_recv_buffers(ProcessGroup& tp_group);

}  // namespace octavo::cuda
