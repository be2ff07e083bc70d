// Runs steps on a GPU: one copy in, one graph (or the plain launches), one copy out, and no waiting in between.
#pragma once

#include <map>
#include <tuple>

#include "native/cuda/overlap.h"

namespace octavo::cuda {

class StepRunner {
 public:
  StepRunner(Context& context, bool graphs);
  ~StepRunner();

  void submit(const Program& program, std::span<const int32_t> step);
  std::span<const int32_t> collect();
  // See Backend::time.
  double time(const Program& program, const Extent& extent, const Buffer& sweep);
  // Graphs hold addresses, so they must go when memory that they use moves.
  void forget_graphs();
  void forgo_graphs() { use_graphs_ = false; }
  // Steps of this many rows or more run in halves, unless they only decode.
  void overlap_from(int rows) { overlap_rows_ = rows; }

 private:
  // The program, its rows, its draft passes and their rows.
  using GraphKey = std::tuple<const Program*, int, int, int>;

  struct Staging {
    int32_t* words = nullptr;
    size_t capacity = 0;
  };
  struct Flight {
    Staging step, results;
    size_t result_words = 0;
    CUevent done = nullptr;
  };

  void reserve(Staging& staging, size_t words);
  void launch(const Program& program, const StepHeader& header);
  CUgraphExec capture(const Program& program, const Extent& extent);

  Context& context_;
  bool use_graphs_;
  Overlap overlap_;
  int overlap_rows_ = INT_MAX;
  std::map<GraphKey, CUgraphExec> graphs_;
  Flight flights_[Backend::kStepsInFlight];
  CUevent started_ = nullptr, ended_ = nullptr;
  size_t submitted_ = 0, collected_ = 0;
};

}  // namespace octavo::cuda
