// Rows go through the mailboxes in batches. A small batch is one-shot: every rank sums every row. A large one is
// two-shot: each publishes the sums of its share, which costs a barrier and saves most reads. Both give the same bits.
#include <cstring>
#include <stdexcept>

#include "generated/cpu_ops.h"
#include "kernels/cpu/reductions.h"
#include "native/cpu/collectives.h"
#include "native/program/recurrent.h"

namespace octavo::cpu {
namespace {

constexpr size_t kMinTwoShotBytes = 128 << 10;

class AllReduceKernel {
 public:
  AllReduceKernel(Device& device, const AllReduceRmsNorm& op)
      : device_(device), collectives_(device.shared<Collectives>()), op_(op), width_(op.residual.width) {
    if (op.residual.row_bytes > Collectives::kMessageBytes)
      throw std::runtime_error("a row is too large for the mailbox");
  }

  void operator()(const Extent& extent) const {
    const int batch = Collectives::kMessageBytes / op_.residual.row_bytes;
    for (int first = 0; first < extent.rows; first += batch) reduce(first, std::min(batch, extent.rows - first));
  }

 private:
  void reduce(int first, int rows) const {
    const int ranks = device_.tp_group().size();
    if (ranks == 1 && op_.partial) {
      return device_.pool().run(rows, [&](int row, int) {
        const float* partial = op_.partial->row<float>(first + row);
        finish(first + row, &partial, 1);
      });
    }
    publish_partials(first, rows);
    if (ranks > 2 && rows * op_.residual.row_bytes >= kMinTwoShotBytes) {
      publish_sums(rows);
      device_.pool().run(rows, [&](int row, int) {
        const float* sum = collectives_.message<float>(row % ranks) + row / ranks * width_;
        finish(first + row, &sum, 1);
      });
    } else {
      device_.pool().run(rows, [&](int row, int) { finish(first + row, partials(row).rows, ranks); });
    }
  }

  void publish_partials(int first, int rows) const {
    device_.pool().run(rows, [&](int row, int) {
      float* to = collectives_.outbox<float>() + row * width_;
      if (op_.partial) {
        std::memcpy(to, op_.partial->row<float>(first + row), op_.residual.row_bytes);
      } else {
        std::memset(to, 0, op_.residual.row_bytes);
      }
    });
    collectives_.publish();
  }

  // Rows are partitioned among the ranks round-robin.
  void publish_sums(int rows) const {
    const int rank = device_.tp_group().rank(), ranks = device_.tp_group().size();
    device_.pool().run((rows + ranks - 1 - rank) / ranks, [&](int index, int) {
      float* sum = collectives_.outbox<float>() + index * width_;
      OCTAVO_FOR_ISA(device_.isa(), add_rows)(sum, nullptr, partials(index * ranks + rank).rows, ranks, width_);
    });
    collectives_.publish();
  }

  struct Partials {
    const float* rows[ProcessGroup::kMaxSize];
  };

  Partials partials(int row) const {
    Partials partials;
    for (int rank = 0; rank < device_.tp_group().size(); rank++) {
      partials.rows[rank] = collectives_.message<float>(rank) + row * width_;
    }
    return partials;
  }

  void finish(int row, const float* const* terms, int count) const {
    float* residual = op_.residual.row<float>(row);
    float* output = op_.output.row<float>(row);
    OCTAVO_FOR_ISA(device_.isa(), add_rows)(residual, op_.accumulate ? residual : nullptr, terms, count, width_);
    if (!op_.weight.data) return;
    OCTAVO_FOR_ISA(device_.isa(), normalize_row)(output, residual, op_.weight.as<float>(), op_.epsilon, width_);
    if (op_.exact_output) std::memcpy(op_.exact_output->row<float>(row), output, op_.residual.row_bytes);
  }

  Device& device_;
  Collectives& collectives_;
  AllReduceRmsNorm op_;
  int width_;
};

}  // namespace

Kernel prepare(Device& device, const AllReduceRmsNorm& op) { return AllReduceKernel(device, op); }

Kernel prepare(Device& device, const AllReduceSum& op) { return AllReduceKernel(device, without_norm(op)); }

}  // namespace octavo::cpu
