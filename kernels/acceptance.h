// Draft verification, for both back ends. Where a sequence samples on several rows, the later ones hold drafts. A draft
// is accepted if it, and every draft before it, equals the token sampled on the row that precedes it.
#pragma once

#include "kernels/paging.h"

#ifdef __CUDACC__
#define OCTAVO_DRAFTS __device__ __forceinline__
#else
#define OCTAVO_DRAFTS inline
#endif

namespace octavo {

// A step that has been sampled.
struct Samples {
  const StepHeader* step;
  const Row* rows;
  int32_t* results;

  OCTAVO_DRAFTS const StepOutput& request(int output) const {
    return step_part<StepOutput>(step, step->outputs_at)[output];
  }
  OCTAVO_DRAFTS const Row& row_of(int output) const { return rows[request(output).row]; }
  OCTAVO_DRAFTS int32_t token_of(int output) const { return reinterpret_cast<OutputResult*>(results)[output].token; }

  // Whether the output is its sequence's first sample.
  OCTAVO_DRAFTS bool is_first(int output) const { return request(output).target == kSample && !checks_draft(output); }

  OCTAVO_DRAFTS int last_accepted(int first) const {
    int last = first;
    while (last + 1 < step->output_count && checks_draft(last + 1) && row_of(last + 1).position >= 0 &&
           token_of(last) == row_of(last + 1).token)
      last++;
    return last;
  }

 private:
  // Whether the output samples on the row after that of its sequence's previous sample.
  OCTAVO_DRAFTS bool checks_draft(int output) const {
    if (output == 0 || request(output).target != kSample || request(output - 1).target != kSample) return false;
    const int row = request(output).row;
    return row == request(output - 1).row + 1 && rows[row].sequence == rows[row - 1].sequence;
  }
};

}  // namespace octavo
