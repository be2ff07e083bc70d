// mHC's gates, for both back ends. With n streams and m = fn rms(the streams end to end):
//
//   pre[i]  = sigmoid(scale[0] m[i] + base[i]) + epsilon
//   post[j] = 2 sigmoid(scale[1] m[n + j] + base[n + j])
//   C       = Sinkhorn(softmax over j of (scale[2] m + base)[2n + i n + j] + epsilon)
//
// Loops run to kMaxStreams, so that a GPU keeps C in registers. Absent streams are zeros there.
#pragma once

#include <cmath>

#ifdef __CUDACC__
#define OCTAVO_GATES __device__ __forceinline__
#define OCTAVO_EACH_STREAM(i) _Pragma("unroll") for (int i = 0; i < kMaxStreams; i++)
#define OCTAVO_INVERSE(x) __fdividef(1, x)
#else
#define OCTAVO_GATES inline
#define OCTAVO_EACH_STREAM(i) for (int i = 0; i < kMaxStreams; i++)
#define OCTAVO_INVERSE(x) (1 / (x))
#endif

namespace octavo {

constexpr int kMaxStreams = 4, kMaxHyperGates = kMaxStreams * (kMaxStreams + 2);

struct HyperGates {
  const float *base, *scale;  // null where there are none
  int streams, iterations;
  float epsilon;

  constexpr int count() const { return base ? streams * (streams + 2) : 0; }

  // m is `products` times `inverse_rms`.
  OCTAVO_GATES float pre(const float* products, float inverse_rms, int stream) const {
    return base ? sigmoid(logit(products, inverse_rms, 0, stream)) + epsilon : 1.0f / streams;
  }

  // Writes post, and then C.
  OCTAVO_GATES void mix(const float* products, float inverse_rms, float* mix) const {
    float c[kMaxStreams][kMaxStreams] = {};
    OCTAVO_EACH_STREAM(i) {
      if (i >= streams) break;
      mix[i] = 2 * sigmoid(logit(products, inverse_rms, 1, streams + i));
      float largest = -INFINITY, sum = 0;
      OCTAVO_EACH_STREAM(j) {
        c[i][j] = j < streams ? logit(products, inverse_rms, 2, (2 + i) * streams + j) : -INFINITY;
        largest = fmaxf(largest, c[i][j]);
      }
      OCTAVO_EACH_STREAM(j) sum += c[i][j] = expf(c[i][j] - largest);
      const float inverse = OCTAVO_INVERSE(sum);
      OCTAVO_EACH_STREAM(j) c[i][j] = j < streams ? c[i][j] * inverse + epsilon : 0;
    }
    normalize<false>(c);
    for (int iteration = 1; iteration < iterations; iteration++) {
      normalize<true>(c);
      normalize<false>(c);
    }
    OCTAVO_EACH_STREAM(i) OCTAVO_EACH_STREAM(j) {
      if (i < streams && j < streams) mix[(1 + i) * streams + j] = c[i][j];
    }
  }

 private:
  static OCTAVO_GATES float sigmoid(float x) { return OCTAVO_INVERSE(1 + expf(-x)); }

  OCTAVO_GATES float logit(const float* products, float inverse_rms, int kind, int gate) const {
    return scale[kind] * (products[gate] * inverse_rms) + base[gate];
  }

  template <bool kRows>
  OCTAVO_GATES void normalize(float (&c)[kMaxStreams][kMaxStreams]) const {
    OCTAVO_EACH_STREAM(line) {
      const auto at = [&](int i) -> float& { return kRows ? c[line][i] : c[i][line]; };
      const float inverse = OCTAVO_INVERSE((at(0) + at(1)) + (at(2) + at(3)) + (line < streams ? epsilon : 1));
      OCTAVO_EACH_STREAM(i) at(i) *= inverse;
    }
  }
};

}  // namespace octavo

#undef OCTAVO_GATES
#undef OCTAVO_EACH_STREAM
#undef OCTAVO_INVERSE
