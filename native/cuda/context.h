// One device's driver objects: two streams, and everything that it has allocated.
#pragma once

#include <string>
#include <type_traits>
#include <unordered_set>
#include <vector>

#include "native/cuda/modules.h"

namespace octavo::cuda {

struct Grid {
  unsigned x, y, z;

  Grid(size_t x, size_t y = 1, size_t z = 1) : x(x), y(y), z(z) {}
};

struct PinnedBuffer {
  void* data = nullptr;
  size_t bytes = 0;
};

class Context {
 public:
  // It loads the kernels that were built for `architecture`.
  Context(int ordinal, int architecture);
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  void make_current() const;
  CUdevice handle() const { return modules_->device(); }
  CUcontext primary() const { return modules_->context(); }
  // Where work goes: the main stream, unless a SideStreamGuard is alive.
  CUstream stream() const { return on_side_stream_ ? side_stream_ : stream_; }
  bool on_side_stream() const { return on_side_stream_; }

  // Sends work to the side stream, whose blocks start ahead of the main stream's. Its owner orders the two by events.
  class SideStreamGuard {
   public:
    explicit SideStreamGuard(Context& context) : context_(context) { context_.on_side_stream_ = true; }
    ~SideStreamGuard() { context_.on_side_stream_ = false; }

   private:
    Context& context_;
  };

  bool is_capturing() const;

  // While this is alive, a kernel may start before the one ahead of it has ended: see `await_previous_launch`.
  class DependentLaunchGuard {
   public:
    DependentLaunchGuard(Context& context, bool on) : context_(context) { context_.dependent_ = on; }
    ~DependentLaunchGuard() { context_.dependent_ = false; }

   private:
    Context& context_;
  };

  // The extern "C" kernel of that name, allowed up to `shared_bytes` of dynamic shared memory.
  Function function(const std::string& name, size_t shared_bytes = 0) { return modules_->function(name, shared_bytes); }

  template <typename Params>
  void launch(const Function& function, Grid grid, unsigned threads, size_t shared_bytes, const Params& params) {
    static_assert(std::is_trivially_copyable_v<Params> && sizeof params <= 4096);
    launch_with(function, grid, threads, shared_bytes, const_cast<Params*>(&params));
  }

  // Zeroed in the stream's order.
  void* allocate(size_t bytes);
  void release(void* data);
  // Zeroed host memory that the GPU reaches at the same address.
  void* allocate_pinned(size_t bytes);
  // The same with any contents, for gigabytes that are about to be filled.
  void* allocate_pinned_unfilled(size_t bytes);
  // Replaces a buffer that is smaller than `bytes`, and drops its contents.
  void reserve(PinnedBuffer& buffer, size_t bytes);

  CUevent create_event(CUevent_flags flags = CU_EVENT_DISABLE_TIMING);
  void synchronize();
  bool is_idle() const;
  // Waits for both streams and ignores a fault, as a destructor must.
  void drain() const;

 private:
  void launch_with(const Function& function, Grid grid, unsigned threads, unsigned shared_bytes, void* params);
  void destroy();

  std::shared_ptr<Modules> modules_;
  CUstream stream_ = nullptr, side_stream_ = nullptr;
  bool on_side_stream_ = false, dependent_ = false;
  std::unordered_set<void*> allocations_, pinned_;
  std::vector<CUevent> events_;
};

}  // namespace octavo::cuda
