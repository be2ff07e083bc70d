// Collectives between GPU ranks. The constructor tests the links and picks how to use them, so every rank calls
// it at the same point; after that every rank makes the same calls in the same order.
#pragma once

#include "native/cuda/collectives/nccl.h"

namespace octavo::cuda {

class Collectives {
 public:
  explicit Collectives(Device& device);

  Exchange& exchange() { return *exchange_; }

  void all_reduce_rms_norm(const AllReduceParams& params, int rows);

 private:
  void choose_transport();
  std::optional<Diagnosis> try_peer_memory();
  // Gives a warning if it switches from peer memory to host memory.
  std::string prefer_host_if_faster();
  // Gives how many times as fast those buffers are, if it takes them.
  std::optional<double> switch_if_faster(std::unique_ptr<RecvBuffers> recv_buffers, bool pull);
  std::unique_ptr<Exchange> exchange_over(std::unique_ptr<RecvBuffers> recv_buffers, bool pull = false);
  std::optional<Diagnosis> try_buffers(std::unique_ptr<RecvBuffers> recv_buffers, bool pull = false);
  std::optional<Diagnosis> tune();
  void choose_algorithms();
  std::string describe_algorithms() const;
  // A clause for the device's description, or else a warning.
  struct NcclOutcome {
    std::string choice, warning;
  };
  NcclOutcome choose_nccl();
  std::string try_nccl();
  std::string choose_overlap();
  void require_no_timeout() const;
  void require_nccl_ok() const;

  Device& device_;
  Topology topology_;
  std::optional<PinnedRange> tp_group_header_;
  std::unique_ptr<Exchange> exchange_;
  bool through_host_ = false;
  std::string peer_warning_;
  NcclOutcome nccl_outcome_;
  std::unique_ptr<Nccl> nccl_;
  // Messages of this many values or more go by NCCL, if there is one.
  size_t nccl_values_ = 0;
};

}  // namespace octavo::cuda
