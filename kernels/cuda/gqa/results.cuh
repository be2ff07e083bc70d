// Merging the softmax-weighted means over splits of a column's keys, and storing the result as an operand.
#pragma once

#include <cfloat>

#include "kernels/cuda/attention/softmax.cuh"
#include "kernels/cuda/gqa/params.h"
#include "kernels/cuda/operand.cuh"

namespace octavo::cuda {

// Four values of a softmax's weighted mean, and the log2 of its total: minus infinity, with zeros, if it saw no key.
struct Mean {
  float4 values;
  float log_sum;
};

// In the order of the splits, so that the bits do not depend on which finished first.
OCTAVO_DEVICE Mean merge_means(const float* means, int mean_stride, const float* log_sums, int log_sum_stride,
                               int splits) {
  float maximum = -FLT_MAX, total = 0;
#pragma unroll 4
  for (int split = 0; split < splits; split++) maximum = fmaxf(maximum, log_sums[split * log_sum_stride]);
  float4 sum = {};
#pragma unroll 4
  for (int split = 0; split < splits; split++) {
    const float weight = fast_exp2(log_sums[split * log_sum_stride] - maximum);
    const float4 mean = *reinterpret_cast<const float4*>(means + split * mean_stride);
    total += weight;
    sum = {sum.x + weight * mean.x, sum.y + weight * mean.y, sum.z + weight * mean.z, sum.w + weight * mean.w};
  }
  const float inverse = total > 0 ? __fdividef(1, total) : 0;
  return {{sum.x * inverse, sum.y * inverse, sum.z * inverse, sum.w * inverse}, maximum + __log2f(total)};
}

// The four lanes that hold a block of 16 values call together.
OCTAVO_DEVICE void store_mean(const GqaParams& p, size_t row, int head, int value, float4 mean) {
  const int width = p.heads.count * p.heads.width;
  const float values[] = {mean.x, mean.y, mean.z, mean.w};
  store_operand(p.output + row * operand_row_size(width), width, head * p.heads.width + value, values);
}

// Of a column's first split.
OCTAVO_DEVICE size_t partial_index(const GqaParams& p, size_t row, int head) {
  return (row * p.heads.count + head) * p.max_splits;
}

}  // namespace octavo::cuda
