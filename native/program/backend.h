#pragma once

#include <algorithm>
#include <climits>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>

#include "generated/ops.h"
#include "kernels/step.h"
#include "native/program/offloaded_experts.h"
#include "native/program/profiler.h"
#include "native/program/tuning.h"

namespace octavo {

// An operation bound to its buffers. On a GPU it only queues launches, so that it can be captured into a graph.
// It is never called with no rows.
using Kernel = std::function<void(const Extent&)>;

// Puts an operation's name before any error that `work` throws.
void naming_errors(const std::string& name, const auto& work) {
  try {
    work();
  } catch (const std::exception& error) {
    throw std::runtime_error(name + ": " + error.what());
  }
}

struct Program {
  // A step may stop before its sampler, until its masks are made. The last two are followed by the draft passes.
  enum class Part { kDraftPass, kForward, kSampler, kWhole };

  struct Entry {
    std::string name;
    Scope scope;
    Kernel kernel;
    // Under kRows, a longer step is run in slices of this many.
    int max_rows;
    Profiler* profiler;

    // Names the operation in any error.
    void launch(Extent extent) const;
  };

  std::vector<Entry> entries;
  // The index of the first sample among them.
  size_t sampler_at = 0;
  // These follow, once for each draft pass.
  std::vector<Entry> draft_entries;
  // Whether one of `entries` makes the drafts instead.
  bool looks_up = false;
  // Past this many positions, the ranks share the indexer's scan of even one row.
  int long_context = INT_MAX;
  // The most that its buffers hold.
  Extent capacity{INT_MAX, INT_MAX, INT_MAX};
  // Of recurrent state: how many a step may start from or write.
  int snapshots = 0;
  // Those of its first begin_step and its first sample.
  std::optional<Buffer> step, results;

  bool makes_drafts() const { return looks_up || !draft_entries.empty(); }

  std::span<const Entry> entries_of(Part part) const;
  void launch(const Extent& extent, Part part = Part::kWhole) const;
  void launch_draft_passes(const Extent& extent) const;
};

struct MemoryInfo {
  size_t total, free;
};

struct GraphReport {
  int wanted = 0, captured = 0;
  // Why there are fewer than were wanted.
  std::string failure = {};
};

// Copies between a device and the host beside its steps, for one thread. As it stands it serves a device whose memory
// is the host's. Any other passes the bytes through a staging area, at an offset in that.
class CopyStream {
 public:
  virtual ~CopyStream() = default;
  // Where the host writes what `upload` then sends to `data`, and reads what `download` has fetched from there.
  virtual uint8_t* staged(uint8_t* data, size_t) { return data; }
  virtual void upload(uint8_t*, size_t, size_t) {}
  virtual void download(const uint8_t*, size_t, size_t) {}
  virtual void wait() {}
};

// One rank's device. Errors are thrown as std::runtime_error.
class Backend {
 public:
  virtual ~Backend() = default;

  // Comes before any other call, since one thread may hold several devices.
  virtual void enter() const {}

  virtual std::string describe() const = 0;
  virtual MemoryInfo memory() const = 0;
  virtual bool has_int16_keys() const { return false; }

  // Zeroed, aligned to 256 bytes, and freed with the back end at the latest.
  virtual void* allocate(size_t bytes) = 0;
  virtual void release(void* data) = 0;
  virtual void upload(void* to, const void* from, size_t bytes) = 0;
  virtual void download(void* to, const void* from, size_t bytes) = 0;
  // Within the device, in order with its other work.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;

  // With a staging area of that many bytes.
  virtual std::unique_ptr<CopyStream> open_copy_stream(size_t) { return std::make_unique<CopyStream>(); }

  virtual size_t operand_row_bytes(int width) const = 0;
  virtual void pack_operand(const float* values, int width, void* row) const = 0;
  virtual void unpack_operand(const void* row, int width, float* values) const = 0;

  virtual size_t matrix_bytes(const Matrix& matrix) const = 0;
  // Repacks a piece into the matrix. Pieces come in order, and the piece's bytes are gone once this returns.
  virtual void fill(const Matrix& matrix, const MatrixPiece& piece) = 0;
  // Allocates the layers' matrices. With `streams`, a long step copies a layer's absent experts in ahead of their use.
  virtual std::unique_ptr<OffloadedExperts> offload_experts(std::span<ExpertLayer>, bool /* streams */) {
    throw std::runtime_error("only a GPU can offload experts");
  }

  // `following` are the program's later operations, which a back end may get ready for.
  virtual Kernel prepare(const Operation& operation, std::span<const Operation> following) = 0;

  // Scratch memory is shared by all operations, and holds nothing from one to the next. Reserve it while preparing,
  // and fetch it while launching.
  void reserve_scratch(size_t bytes) { wanted_scratch_bytes_ = std::max(wanted_scratch_bytes_, bytes); }
  uint8_t* scratch() const { return scratch_; }
  // Allocates what the operations prepared so far have reserved.
  void commit_scratch() {
    if (wanted_scratch_bytes_ <= scratch_bytes_) return;
    void* larger = allocate(wanted_scratch_bytes_);
    if (scratch_ && !std::exchange(graphs_hold_scratch_, false)) release(scratch_);
    scratch_ = static_cast<uint8_t*>(larger);
    scratch_bytes_ = wanted_scratch_bytes_;
  }

  // The most rows that an operation which works row by row may be given at once.
  virtual int max_launch_rows() const { return INT_MAX; }
  // It holds for later launches and captures. Every rank is given the same.
  virtual void tune(const Tuning&) {}
  // Captures the graphs of these programs' decoding steps, in place of any earlier ones. Every rank calls it together.
  virtual GraphReport capture_graphs(std::span<const Program* const>) { return {}; }

  virtual void run(const Program& program, const Extent& extent) = 0;
  // The seconds that one run takes on the device itself, from a cold cache if `sweep` is larger than the cache.
  virtual double time(const Program& program, const Extent& extent, const Buffer& sweep) = 0;
  virtual Profiler& profiler() = 0;
  // `part` is kWhole, or kForward: then `resume` comes before another submit, and before this step's collect.
  virtual void submit(const Program& program, std::span<const int32_t> step, bool profiled, Program::Part part) = 0;
  // Runs the rest of the last step, whose words are given again, with its masks.
  virtual void resume(const Program& program, std::span<const int32_t> step) = 0;
  // Whether the device has done all that it was given.
  virtual bool is_idle() = 0;
  // The results of the oldest submitted step, valid until the next submit.
  virtual std::span<const int32_t> collect() = 0;

  static constexpr size_t kStepsInFlight = 2;

 protected:
  // Graphs go on using the address that they were captured with.
  bool graphs_hold_scratch_ = false;

 private:
  uint8_t* scratch_ = nullptr;
  size_t scratch_bytes_ = 0, wanted_scratch_bytes_ = 0;
};

inline const StepHeader& header_of(std::span<const int32_t> step) {
  return *reinterpret_cast<const StepHeader*>(step.data());
}

inline Extent extent_of(const StepHeader& header) {
  return {.rows = header.row_count,
          .outputs = header.output_count,
          .longest = header.longest,
          .draft_passes = header.draft_passes,
          .drafts = header.draft_count,
          .gathered_pages = header.gather_count,
          .gathered_from = header.gather_count > 0 ? header.gathered_from : INT_MAX,
          .runs = header.run_count};
}

}  // namespace octavo
