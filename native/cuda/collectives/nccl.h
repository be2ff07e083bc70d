// all_reduce_rms_norm with NCCL doing the sum. It is opened at run time, and never blocks past a deadline that we set.
#pragma once

#include <chrono>

#include "native/cuda/collectives/exchange.h"
#include "native/cuda/collectives/nccl_api.h"

namespace octavo::cuda {

class Nccl {
 public:
  static constexpr char kSoname[] = "libnccl.so.2";

  // Opens the library and nothing more.
  Nccl(Device& device, const std::string& library);
  ~Nccl();
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;

  bool was_found() const { return found_; }
  // Such as "NCCL 2.27.3".
  std::string name() const;

  // After its first failure the calls below do nothing. Graphs that hold its calls must be destroyed before it is.
  const std::string& failure() const { return failure_; }
  void fail(const std::string& reason);
  // Waits for every rank, and gives all of them the lowest rank's failure, or none.
  std::string agree_on_failure();

  void set_timeout(std::chrono::nanoseconds timeout) { timeout_ = timeout; }
  // Every rank calls it, once they have agreed that none has failed.
  void connect(bool use_peer_memory);
  void all_reduce_rms_norm(const AllReduceParams& params, int rows);
  // Until the stream is idle.
  void wait();
  // Picks up a failure that NCCL's own threads have met.
  void poll();

 private:
  bool open(const std::string& library);
  bool is_open() const { return comm_ && failure_.empty(); }
  int state() const;
  void settle(int result, const char* call);
  void await(const char* what, const std::function<bool()>& is_done);
  void close();

  Device& device_;
  Function largest_, narrow_, finish_;
  nccl::Calls calls_{};
  nccl::Comm comm_ = nullptr;
  bool found_ = false, in_graphs_ = false;
  int version_ = 0;
  uint16_t* sums_ = nullptr;
  std::chrono::nanoseconds timeout_;
  std::string failure_;
};

}  // namespace octavo::cuda
