// logits[r][e] = weight[e] . input[r] in float32, with both row-major and the lanes along the sum.
// A tile is 4 experts by 2 rows. Reading the weights bounds one row, and loads from the L2 cache bound many.
#include "kernels/cpu/isa/words.h"
#include "kernels/cpu/router.h"

namespace octavo::cpu::OCTAVO_ISA {
namespace {

constexpr int kExperts = 4, kRows = 2;

// A tile that hangs over the edge repeats the last one, so every logit comes from the same instructions.
int within(int index, int count) { return index < count ? index : count - 1; }

void tile(const RouterLogits& job, int first_expert, int first_row) {
  const size_t width = job.width;
  const float *weights[kExperts], *inputs[kRows];
  for (int e = 0; e < kExperts; e++) weights[e] = job.weight + within(first_expert + e, job.experts) * width;
  for (int r = 0; r < kRows; r++) inputs[r] = job.input + within(first_row + r, job.rows) * width;
  Floats sums[kExperts * kRows] = {};
  size_t col = 0;
  for (; col + kLanes <= width; col += kLanes) {
    OCTAVO_UNROLL for (int i = 0; i < kExperts * kRows; i++) {
      sums[i] += load(weights[i / kRows] + col) * load(inputs[i % kRows] + col);
    }
  }
  OCTAVO_UNROLL for (int i = 0; i < kExperts * kRows; i++) {
    float sum = lane_sum(sums[i]);
    for (size_t c = col; c < width; c++) sum += weights[i / kRows][c] * inputs[i % kRows][c];
    job.logits[within(first_row + i % kRows, job.rows) * job.stride + within(first_expert + i / kRows, job.experts)] =
        sum;
  }
}

}  // namespace

void router_logits(const RouterLogits& job) {
  for (int expert = 0; expert < job.experts; expert += kExperts) {
    for (int row = 0; row < job.rows; row += kRows) tile(job, expert, row);
  }
}

}  // namespace octavo::cpu::OCTAVO_ISA
