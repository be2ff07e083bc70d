// Rows are grouped by expert, and each unit with rows becomes a job, so its weights are read once for all of them.
// Then two passes run on the pool. In the first, a task is a slice of a job's width: gate, up, SiLU and rounding. In
// the second, a task is a slice of the output, to which it adds every job in order: no two threads touch one sum.
#include <bitset>
#include <cmath>
#include <stdexcept>

#include "generated/cpu_ops.h"
#include "native/cpu/ops/matmul_plan.h"

namespace octavo::cpu {
namespace {

// The most of a unit's width that one task covers, so that its gate and up values fit on the stack.
constexpr int kMaxTaskWidth = 256;

struct PackedUnits {
  PackedMatrix gate, up, down;
  float limit;

  PackedUnits(const Device& device, const GatedUnits& units, const ActivationFormat& format)
      : gate(device, units.gate, format),
        up(device, units.up, format),
        down(device, units.down, format),
        limit(units.limit.value_or(INFINITY)) {}

  bool takes_runs() const { return gate.takes_runs() || up.takes_runs(); }
};

struct Job {
  const PackedUnits* units;
  int unit;
  int count;
  const int* rows;
  const float* factors;
  Rows activations;
  Slices slices;
  int first_task;
};

// Working lists, which a device's fused_moe operations share. They get their size while preparing.
struct Lists {
  explicit Lists(Device&) : ones(kRowsAtOnce, 1.0f) { needed.reserve(kRowsAtOnce); }

  std::vector<int> needed;
  std::vector<float> ones;
  std::vector<int> expert_ends, rows;
  std::vector<float> factors;
  std::vector<Job> jobs;
};

class MoeKernel {
 public:
  MoeKernel(Device& device, const FusedMoe& op)
      : device_(device), lists_(device.shared<Lists>()), op_(op), format_(ActivationFormat::of(device)) {
    const size_t rows = std::min(op.input.rows, kRowsAtOnce);
    size_t row_bytes = 0;
    if (op.dense) {
      dense_.emplace(device, *op.dense, format_);
      row_bytes += dense_->down.input_bytes();
    }
    if (op.routed) {
      routed_.emplace(device, *op.routed, format_);
      const std::vector<int32_t>& first_unit = op.routed->first_unit;
      int max_units = 0;
      for (int e = 0; e < experts(); e++) max_units = std::max(max_units, first_unit[e + 1] - first_unit[e]);
      row_bytes += op.routed->experts.width * max_units * routed_->down.input_bytes();
      lists_.expert_ends.reserve(experts() + 1);
      lists_.rows.reserve(rows * op.routed->experts.width);
      lists_.factors.reserve(rows * op.routed->experts.width);
    }
    lists_.jobs.reserve(1 + (op.routed ? op.routed->gate.groups : 0));
    needs_runs_ = (dense_ && dense_->takes_runs()) || (routed_ && routed_->takes_runs());
    input_run_bytes_ = needs_runs_ ? rows * format_.bytes(op.input.width) : 0;
    device.reserve_scratch(input_run_bytes_ + rows * row_bytes);
  }

  void operator()(const Extent& extent) const {
    for (int first = 0; first < extent.rows; first += kRowsAtOnce) {
      const Range rows{first, std::min(first + kRowsAtOnce, extent.rows)};
      list_needed(rows, extent);
      list_jobs(rows);
      activate(rows);
      sum_down(rows);
    }
  }

 private:
  int experts() const { return op_.routed->first_unit.size() - 1; }

  void list_needed(Range rows, const Extent& extent) const {
    std::bitset<kRowsAtOnce> is_needed;
    if (op_.only_outputs_of && extent.outputs < extent.rows) {
      const StepHeader& header = *op_.only_outputs_of->as<StepHeader>();
      const auto* outputs = reinterpret_cast<const StepOutput*>(op_.only_outputs_of->as<int32_t>() + header.outputs_at);
      for (const StepOutput& output : std::span(outputs, header.output_count)) {
        if (output.row >= rows.first && output.row < rows.end) is_needed.set(output.row - rows.first);
      }
    } else {
      is_needed.set();
    }
    lists_.needed.clear();
    for (int row = 0; row < rows.size(); row++) {
      if (is_needed[row]) lists_.needed.push_back(row);
    }
  }

  // A counting sort. Afterwards expert e's rows lie from expert_ends[e - 1] up to expert_ends[e].
  void group_by_expert(Range rows) const {
    const FusedMoe::Routed& routed = *op_.routed;
    const auto for_each_choice = [&](const auto& visit) {
      for (const int row : lists_.needed) {
        for (int i = 0; i < routed.experts.width; i++) {
          const int expert = routed.experts.row<int32_t>(rows.first + row)[i];
          if (expert >= experts()) throw std::runtime_error("there is no expert " + std::to_string(expert));
          if (expert >= 0) visit(expert, row, routed.weights.row<float>(rows.first + row)[i]);
        }
      }
    };
    std::vector<int>& ends = lists_.expert_ends;
    ends.assign(experts() + 1, 0);
    for_each_choice([&](int expert, int, float) { ends[expert + 1]++; });
    for (int expert = 0; expert < experts(); expert++) ends[expert + 1] += ends[expert];
    lists_.rows.resize(ends.back());
    lists_.factors.resize(ends.back());
    for_each_choice([&](int expert, int row, float weight) {
      lists_.rows[ends[expert]] = row;
      lists_.factors[ends[expert]++] = weight;
    });
  }

  void list_jobs(Range rows) const {
    lists_.jobs.clear();
    uint8_t* memory = device_.scratch() + input_run_bytes_;
    const auto add = [&](const PackedUnits& units, int unit, int count, const int* its_rows, const float* factors) {
      lists_.jobs.push_back({&units, unit, count, its_rows, factors, {memory, units.down.input_bytes()}, {}, 0});
      memory += count * units.down.input_bytes();
    };
    if (lists_.needed.empty()) return;
    if (dense_) add(*dense_, 0, lists_.needed.size(), lists_.needed.data(), lists_.ones.data());
    if (!routed_) return;
    group_by_expert(rows);
    for (int expert = 0, first = 0; expert < experts(); first = lists_.expert_ends[expert++]) {
      const int count = lists_.expert_ends[expert] - first;
      if (count == 0) continue;
      for (int unit = op_.routed->first_unit[expert]; unit < op_.routed->first_unit[expert + 1]; unit++) {
        add(*routed_, unit, count, &lists_.rows[first], &lists_.factors[first]);
      }
    }
  }

  void activate(Range rows) const {
    std::vector<Job>& jobs = lists_.jobs;
    if (jobs.empty()) return;
    size_t total_bytes = 0;
    for (const Job& job : jobs) total_bytes += job.units->gate.group_bytes() + job.units->up.group_bytes();
    int tasks = 0;
    for (Job& job : jobs) {
      job.slices = job.units->gate.slices(device_.pool(), total_bytes, 2);
      job.slices.step = std::min(job.slices.step, kMaxTaskWidth);
      job.first_task = tasks;
      tasks += job.slices.count();
    }
    const Rows floats = rows_from(op_.input, rows.first);
    const Rows runs = needs_runs_ ? runs_in_scratch(device_, format_, floats, rows.size(), op_.input.width) : floats;
    device_.pool().run(tasks, [&](int task, int) {
      const Job& job = std::ranges::upper_bound(jobs, task, {}, &Job::first_task)[-1];
      const Slices batches = even_slices(job.count, MatmulArgs::kMaxInputs);
      for (int batch = 0; batch < batches.count(); batch++) {
        activate_slice(job, job.slices[task - job.first_task], batches[batch], floats, runs);
      }
    });
  }

  void activate_slice(const Job& job, Range slice, Range batch, Rows floats, Rows runs) const {
    using Values = float[MatmulArgs::kMaxInputs][kMaxTaskWidth];
    alignas(64) Values gate, up;
    const auto multiply = [&](const PackedMatrix& weight, Values& outputs) {
      const Rows input = weight.takes_runs() ? runs : floats;
      weight.multiply(job.unit, slice, batch.size(),
                      [&](int i) { return Binding{input[job.rows[batch.first + i]], outputs[i]}; });
    };
    multiply(job.units->gate, gate);
    multiply(job.units->up, up);
    for (int i = 0; i < batch.size(); i++) {
      OCTAVO_FOR_ISA(device_.isa(), swiglu)(gate[i], up[i], slice.size(), job.units->limit);
      if (job.units->down.takes_runs()) {
        format_.make(gate[i], slice.size(), job.activations[batch.first + i] + format_.bytes(slice.first));
      } else {
        std::copy_n(gate[i], slice.size(), job.activations.floats(batch.first + i) + slice.first);
      }
    }
  }

  void sum_down(Range rows) const {
    const std::vector<Job>& jobs = lists_.jobs;
    size_t total_bytes = 0;
    for (const Job& job : jobs) total_bytes += job.units->down.group_bytes();
    const Slices slices = jobs.empty() ? Slices{op_.output.width, op_.output.width}
                                       : jobs.back().units->down.slices(device_.pool(), total_bytes, jobs.size());
    const Rows output = rows_from(op_.output, rows.first);
    device_.pool().run(slices.count(), [&](int task, int) {
      const Range slice = slices[task];
      for (int row = 0; row < rows.size(); row++) std::fill_n(output.floats(row) + slice.first, slice.size(), 0.0f);
      for (const Job& job : jobs) {
        const auto bind = [&](int i) { return Binding{job.activations[i], output.floats(job.rows[i]) + slice.first}; };
        job.units->down.multiply(job.unit, slice, job.count, bind, job.factors);
      }
    });
  }

  Device& device_;
  Lists& lists_;
  FusedMoe op_;
  ActivationFormat format_;
  std::optional<PackedUnits> dense_, routed_;
  // Scratch memory holds the input in runs, if any weight takes that, and then each job's activations.
  bool needs_runs_;
  size_t input_run_bytes_;
};

}  // namespace

Kernel prepare(Device& device, const FusedMoe& op) { return MoeKernel(device, op); }

}  // namespace octavo::cpu
