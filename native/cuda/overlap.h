// Runs a long step as two halves of its rows, so that one half's all-reduce crosses the links while the other computes:
//
//   main stream   attention A | attention B | experts A   | experts B   | attention A
//   side stream               | reduce A    | reduce B    | reduce A    | reduce B
//
// Only all-reduces, and the gathers of a sharded cache's next layer, use the side stream. They use no scratch memory,
// and the halves share no row of any buffer.
#pragma once

#include "native/cuda/context.h"
#include "native/program/backend.h"

namespace octavo::cuda {

class Overlap {
 public:
  explicit Overlap(Context& context);

  // In place of Program::launch, for at least two rows. It ends with all the work ordered in the main stream.
  void launch(const Program& program, const Extent& extent, Program::Part part);

 private:
  struct Half {
    Extent extent{};
    CUevent computed, exchanged;
    bool exchanging = false;
  };

  void halve(const Extent& extent);
  void launch_on_side_stream(const Program::Entry& entry, Half& half);
  void await(Half& half);

  Context& context_;
  Half halves_[2];
  // The last gather, whose events mean the same.
  Half gather_;
};

}  // namespace octavo::cuda
