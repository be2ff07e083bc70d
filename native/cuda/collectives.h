// The exchange between GPU ranks. Building it tests the machine's links and picks how to use them, so every rank builds
// it at the same point; after that every rank makes the same calls in the same order.
#pragma once

#include "native/cuda/collectives/nccl.h"

namespace octavo::cuda {

class Collectives {
 public:
  explicit Collectives(Device& device);

  Exchange& exchange() { return *exchange_; }

  void all_reduce_rms_norm(const AllReduceParams& params, int rows);

  // `data` is one run for each rank, in rank order. Each rank has filled its own, and receives the others. Both the
  // address and the size are multiples of 16. It queues launches as an operation does.
  void all_gather(void* data, size_t rank_bytes) { exchange_->all_gather(data, rank_bytes); }

 private:
  void choose_route();
  std::optional<Verdict> try_peer_memory();
  // Gives what the user should know of peer memory, if it is left.
  std::string leave_slow_peers();
  std::unique_ptr<Exchange> exchange_over(std::unique_ptr<RecvBuffers> recv_buffers);
  std::optional<Verdict> try_buffers(std::unique_ptr<RecvBuffers> recv_buffers);
  std::optional<Verdict> tune();
  void choose_algorithms();
  std::string describe_algorithms() const;
  // A clause for the choice, or else what the user should know of NCCL.
  struct NcclOutcome {
    std::string choice, objection;
  };
  NcclOutcome choose_nccl();
  std::string try_nccl();
  std::string choose_overlap();
  void require_no_silence() const;
  void require_sound_nccl() const;

  Device& device_;
  Topology topology_;
  std::optional<PinnedRange> tp_group_header_;
  std::unique_ptr<Exchange> exchange_;
  bool through_host_ = false;
  std::string peer_objection_;
  NcclOutcome nccl_outcome_;
  std::unique_ptr<Nccl> nccl_;
  // Messages of this many values or more go by NCCL, if there is one.
  size_t nccl_values_ = 0;
};

}  // namespace octavo::cuda
