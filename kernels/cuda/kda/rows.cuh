// What comes before and after the delta rule for one position of one head. A warp does each, with 4 channels a lane.
#pragma once

#include "kernels/cuda/attention/rope.cuh"
#include "kernels/cuda/kda/params.h"
#include "kernels/cuda/operand.cuh"

namespace octavo::cuda {

constexpr int kKdaWarps = kKdaThreads / kWarpSize, kKdaLaneChannels = kKdaDim / kWarpSize;

using Channels = float[kKdaLaneChannels];

OCTAVO_DEVICE int lane_channel() { return threadIdx.x % kWarpSize * kKdaLaneChannels; }
OCTAVO_DEVICE float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

// Zeros for a null line, and past the head's width.
OCTAVO_DEVICE void load_channels(const KdaParams& p, Channels& values, const float* line) {
  values[0] = values[1] = values[2] = values[3] = 0;
  if (line && lane_channel() < p.dim) load_floats(values, line + lane_channel());
}

OCTAVO_DEVICE void store_channels(const KdaParams& p, const Channels& values, float* line) {
  if (lane_channel() < p.dim)
    *reinterpret_cast<float4*>(line + lane_channel()) = {values[0], values[1], values[2], values[3]};
}

OCTAVO_DEVICE float sum_of_squares(const Channels& v) {
  return warp_sum(v[0] * v[0] + v[1] * v[1] + v[2] * v[2] + v[3] * v[3]);
}

// A warp makes one kind of line: q, k, v or g. So it holds only that kind's weights, which need no earlier launch.
class KdaLineMaker {
 public:
  static constexpr int kKinds = kKdaForget + 1, kWarpsOfKind = kKdaWarps / kKinds;

  OCTAVO_DEVICE KdaLineMaker(const KdaParams& p, int head) : p_(p), kind_(threadIdx.x / kWarpSize % kKinds) {
    const int channel = head * p.dim + lane_channel();
    if (lane_channel() >= p.dim) return;
    if (kind_ == kKdaForget) {
      const float4 bias = __ldg(reinterpret_cast<const float4*>(p.forget_bias + channel));
      weights_[0][0] = bias.x, weights_[1][0] = bias.y, weights_[2][0] = bias.z, weights_[3][0] = bias.w;
      weights_[0][1] = __ldg(p.rates + head);
      return;
    }
#pragma unroll
    for (int i = 0; i < kKdaLaneChannels; i++) {
      const float* taps = p.convolutions[kind_] + (channel + i) * p.taps;
      if (p.taps == kKdaMaxTaps) {
        const float4 four = __ldg(reinterpret_cast<const float4*>(taps));
        weights_[i][0] = four.w, weights_[i][1] = four.z, weights_[i][2] = four.y, weights_[i][3] = four.x;
        continue;
      }
#pragma unroll
      for (int back = 0; back < kKdaMaxTaps - 1; back++) {
        if (back < p.taps) weights_[i][back] = __ldg(taps + p.taps - 1 - back);
      }
    }
  }

  OCTAVO_DEVICE int kind() const { return kind_; }

  // Calls use(place, values) for this warp's share of kCount positions from `first` on. Those outside `begin` up to
  // `end` are zeros, and all inputs are on their way before the first is used.
  template <int kCount, typename Use>
  OCTAVO_DEVICE void make(const KdaHead& h, int first, int begin, int end, const Use& use) const {
    constexpr int kOwn = kCount / kWarpsOfKind, kBefore = kKdaMaxTaps - 1;
    const int own_first = threadIdx.x / kWarpSize / kKinds * kOwn, reach = kind_ == kKdaForget ? 0 : p_.taps - 1;
    Channels inputs[kBefore + kOwn];
#pragma unroll
    for (int i = 0; i < kBefore + kOwn; i++) {
      const int position = first + own_first + i - kBefore;
      load_channels(p_, inputs[i], position >= begin - reach && position < end ? h.input(kind_, position) : nullptr);
    }
#pragma unroll
    for (int i = 0; i < kOwn; i++) {
      const int position = first + own_first + i;
      Channels values = {};
      if (position >= begin && position < end) {
        kind_ == kKdaForget ? forget(inputs[kBefore + i], values) : convolve(&inputs[kBefore + i], values);
      }
      use(own_first + i, values);
    }
  }

 private:
  OCTAVO_DEVICE void forget(const Channels& input, Channels& values) const {
#pragma unroll
    for (int i = 0; i < kKdaLaneChannels; i++)
      values[i] = p_.gate_bound * sigmoid(-weights_[0][1] * (input[i] + weights_[i][0]));
  }

  OCTAVO_DEVICE void convolve(const Channels* newest, Channels& values) const {
#pragma unroll
    for (int i = 0; i < kKdaLaneChannels; i++) {
#pragma unroll
      for (int back = kKdaMaxTaps - 1; back >= 0; back--)
        values[i] = fmaf(weights_[i][back], newest[-back][i], values[i]);
      values[i] *= sigmoid(values[i]);
    }
    if (kind_ == kKdaValue) return;
    const float scale = rsqrtf((sum_of_squares(values) + kKdaNormEpsilon) * (kind_ == kKdaQuery ? p_.dim : 1));
#pragma unroll
    for (float& value : values) value *= scale;
  }

  const KdaParams& p_;
  int kind_;
  // [channel, how far back]
  float weights_[kKdaLaneChannels][kKdaMaxTaps] = {};
};

// The norm's weight times the output gate.
OCTAVO_DEVICE void load_gates(const KdaHead& h, const KdaParams& p, int position, Channels& gates) {
  Channels weights;
  load_channels(p, gates, p.gate + (h.row_of(position) * p.heads + h.head) * p.dim);
  load_channels(p, weights, p.norm);
#pragma unroll
  for (int i = 0; i < kKdaLaneChannels; i++) gates[i] = weights[i] * sigmoid(gates[i]);
}

OCTAVO_DEVICE void store_output(const KdaParams& p, size_t row, int head, const Channels& values) {
  const int width = p.heads * p.dim;
  if (lane_channel() < p.dim)
    store_operand(p.output + row * operand_row_size(width), width, head * p.dim + lane_channel(), values);
}

// `outputs` is S^T q, in shared memory.
OCTAVO_DEVICE void finish_position(const KdaHead& h, const KdaParams& p, int position, const float* outputs,
                                   const Channels& gates) {
  const float4 four = *reinterpret_cast<const float4*>(outputs + lane_channel());
  Channels values = {four.x, four.y, four.z, four.w};
  const float scale = rsqrtf(sum_of_squares(values) / p.dim + p.epsilon);
#pragma unroll
  for (int i = 0; i < kKdaLaneChannels; i++) values[i] *= scale * gates[i];
  store_output(p, h.row_of(position), h.head, values);
}

// Only where `state` is not what the history is read from.
OCTAVO_DEVICE void copy_history(const KdaHead& h, const KdaParams& p, int position, float* state) {
  for (int line = threadIdx.x / kWarpSize; line < (p.taps - 1) * kKdaConvolved; line += blockDim.x / kWarpSize) {
    Channels values;
    load_channels(p, values, h.history(position, line));
    store_channels(p, values, state + p.matrix_floats() + line * p.dim);
  }
}

}  // namespace octavo::cuda
