// KDA in chunks of 16 positions, for prefill. With G the running sum of g within a chunk, and G(n) its last:
//
//   A[t, i] = b(t) k(t) . (k(i) exp(G(t) - G(i))), i < t      U  = (I + A)^-1 diag(b) (V - (K exp G) S)
//   B[t, i] =      q(t) . (k(i) exp(G(t) - G(i))), i <= t     O  = (Q exp G) S + B U
//                                                             S' = diag(exp G(n)) S + (K exp(G(n) - G))^T U
//
//   kda_prepare  Block (chunk, head) makes all that does not depend on S, in float32. Only differences of G that are at
//                most 0 are exponentiated, and the inverse is by forward substitution. Shared memory bounds it.
//   kda_scan     Block (run, head, 16 values) goes through the chunks on tensor cores, in TF32, whose range is
//   float32's.
//                S^T stays in the accumulators, and a warp has 32 of its keys, so the warps add up their products once
//                a chunk. The update's keys go in as two TF32 terms: with no decay their rounding would pile up for
//                ever. One chunk's chain of dependent mma bounds it, and the next one's loads are on their way.
//   kda_finish   Block (chunk, head) applies the norm and the output gate. The L2 cache's bandwidth bounds it.
//
// Positions that a run does not cover are zeros, with g = 0 and b = 0.
#include "kernels/cuda/kda/rows.cuh"

namespace octavo::cuda {
namespace {

// Padded, so that eight positions' lines start in different banks.
constexpr int kStride = kKdaDim + 4;
static_assert(kKdaChunk * kKdaChunk == kKdaThreads);

OCTAVO_DEVICE float4& own_quad(KdaChunk::Fragment& fragment) {
  return reinterpret_cast<float4*>(fragment)[threadIdx.x % kWarpSize];
}

// visit(row, column) for the lane's four cells.
template <typename Visit>
OCTAVO_DEVICE float4 make_quad(const Visit& visit) {
  const int row = threadIdx.x % kWarpSize / 4, column = threadIdx.x % 4 * 2;
  return {visit(row, column), visit(row, column + 1), visit(row + 8, column), visit(row + 8, column + 1)};
}

OCTAVO_DEVICE float4 rounded(float4 v) {
  return {round_to_tf32(v.x), round_to_tf32(v.y), round_to_tf32(v.z), round_to_tf32(v.w)};
}
OCTAVO_DEVICE float4 quad_of(const float (&c)[4]) { return {c[0], c[1], c[2], c[3]}; }

// The chunk at block x's place.
struct ChunkOfRun {
  Run run;
  // It has the positions from `begin` up to `end`, of those from `first` on.
  int first, begin, end;

  OCTAVO_DEVICE bool find(const KdaParams& p) {
    const int row = p.first_row + (blockIdx.x + 1) * KdaParams::kRowsPerPlace - 1;
    int low = 0;
    for (int high = p.run_count; high - low > 1;) {
      const int middle = (low + high) / 2;
      p.runs[middle].first_row <= row ? low = middle : high = middle;
    }
    run = p.slice(low);
    first = (run.position / kKdaChunk + static_cast<int>(blockIdx.x) - p.first_place(run)) * kKdaChunk;
    begin = max(first, run.position), end = min(first + kKdaChunk, run.commit);
    return p.is_chunked(run) && begin < end;
  }
};

struct Lines {
  alignas(16) float of[KdaLineMaker::kKinds][kKdaChunk][kStride];
  float solved[kKdaChunk][kKdaChunk + 1], scores[kKdaChunk][kKdaChunk + 1], betas[kKdaChunk];

  OCTAVO_DEVICE float4 quad(int kind, int place, int channel) const {
    return *reinterpret_cast<const float4*>(&of[kind][place][channel]);
  }
};

// Leaves A in `solved`.
OCTAVO_DEVICE void score_pairs(Lines& lines) {
  const int t = threadIdx.x / kKdaChunk, i = threadIdx.x % kKdaChunk;
  float with_key = 0, with_query = 0;
#pragma unroll 4
  for (int c = 0; c < kKdaDim && i <= t; c += 4) {
    const float4 k = lines.quad(kKdaKey, t, c), q = lines.quad(kKdaQuery, t, c), g = lines.quad(kKdaForget, t, c);
    const float4 its_k = lines.quad(kKdaKey, i, c), its_g = lines.quad(kKdaForget, i, c);
    const float4 decayed = {its_k.x * __expf(g.x - its_g.x), its_k.y * __expf(g.y - its_g.y),
                            its_k.z * __expf(g.z - its_g.z), its_k.w * __expf(g.w - its_g.w)};
    with_key += k.x * decayed.x + k.y * decayed.y + k.z * decayed.z + k.w * decayed.w;
    with_query += q.x * decayed.x + q.y * decayed.y + q.z * decayed.z + q.w * decayed.w;
  }
  lines.solved[t][i] = lines.betas[t] * with_key;
  lines.scores[t][i] = with_query;
}

// One warp calls, and a lane takes a column.
OCTAVO_DEVICE void solve(Lines& lines) {
  const int column = threadIdx.x % kKdaChunk;
  float solved[kKdaChunk];
#pragma unroll
  for (int t = 0; t < kKdaChunk; t++) {
    solved[t] = t == column ? lines.betas[t] : 0;
#pragma unroll
    for (int i = 0; i < t; i++) solved[t] = fmaf(-lines.solved[t][i], solved[i], solved[t]);
  }
  __syncwarp();
#pragma unroll
  for (int t = 0; t < kKdaChunk; t++) {
    if (threadIdx.x % kWarpSize < kKdaChunk) lines.solved[t][column] = solved[t];
  }
  __syncwarp();
}

// A warp takes 16 channels.
OCTAVO_DEVICE void write_fragments(const Lines& lines, KdaChunk& chunk) {
  const int warp = threadIdx.x / kWarpSize;
  const auto& sums = lines.of[kKdaForget];
#pragma unroll
  for (int half = 0; half < 2; half++) {
    const int first = 16 * warp + 8 * half;
    const auto decayed = [&](int kind) {
      return rounded(
          make_quad([&](int t, int c) { return lines.of[kind][t][first + c] * __expf(sums[t][first + c]); }));
    };
    own_quad(chunk.keys[2 * warp + half]) = decayed(kKdaKey);
    own_quad(chunk.queries[2 * warp + half]) = decayed(kKdaQuery);
    own_quad(chunk.final_keys[warp][half]) = make_quad([&](int c, int t) {
      c += 16 * warp, t += 8 * half;
      return lines.of[kKdaKey][t][c] * __expf(sums[kKdaChunk - 1][c] - sums[t][c]);
    });
    own_quad(chunk.values[warp][half]) =
        make_quad([&](int c, int t) { return lines.of[kKdaValue][8 * half + t][16 * warp + c]; });
  }
  if (threadIdx.x < kKdaDim) chunk.decays[threadIdx.x] = __expf(sums[kKdaChunk - 1][threadIdx.x]);
}

constexpr int kScanWarps = kKdaScanThreads / kWarpSize, kWarpSteps = kKdaDim / 8 / kScanWarps;

// A warp's part of a chunk.
struct ScanInputs {
  float4 keys[kWarpSteps], queries[kWarpSteps], final_keys[kWarpSteps / 2][2], values[2], solved[2], scores[2];
  float2 decays[kWarpSteps];

  OCTAVO_DEVICE void load(KdaChunk& chunk) {
    const int first = threadIdx.x / kWarpSize * kWarpSteps;
#pragma unroll
    for (int i = 0; i < kWarpSteps; i++) {
      keys[i] = own_quad(chunk.keys[first + i]), queries[i] = own_quad(chunk.queries[first + i]);
      final_keys[i / 2][i % 2] = own_quad(chunk.final_keys[(first + i) / 2][i % 2]);
      decays[i] = load_pair(chunk.decays + 8 * (first + i) + threadIdx.x % 4 * 2);
    }
#pragma unroll
    for (int i = 0; i < 2; i++)
      values[i] = own_quad(chunk.values[blockIdx.z][i]), solved[i] = own_quad(chunk.solved[i]),
      scores[i] = own_quad(chunk.scores[i]);
  }
};

// sums[16 x 16] += a[16 x 8] b[16 x 8]^T.
OCTAVO_DEVICE void multiply(float (&low)[4], float (&high)[4], float4 a, float4 b) {
  mma_tf32(low, a, b.x, b.y);
  mma_tf32(high, a, b.z, b.w);
}

// [recalled or output, half of the positions, warp, lane]
using Exchange = float4[2][2][kScanWarps][kWarpSize];

OCTAVO_DEVICE float4 sum_over_warps(const float4 (&parts)[kScanWarps][kWarpSize]) {
  float4 sum = {};
#pragma unroll
  for (const auto& part : parts) {
    const float4 its = part[threadIdx.x % kWarpSize];
    sum = {sum.x + its.x, sum.y + its.y, sum.z + its.z, sum.w + its.w};
  }
  return sum;
}

// A warp's 16 values x 32 keys of S^T.
class ScanState {
 public:
  OCTAVO_DEVICE void load(const float* state, int dim) {
    for_each_cell(dim, [&](float& cell, int offset) { cell = state ? state[offset] : 0; });
  }
  OCTAVO_DEVICE void store(float* state, int dim) {
    for_each_cell(dim, [&](float cell, int offset) { state[offset] = cell; });
  }

  OCTAVO_DEVICE void advance(const ScanInputs& in, Exchange& exchange, KdaChunk& chunk) {
    const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
    float products[2][2][4] = {};
#pragma unroll
    for (int i = 0; i < kWarpSteps; i++) {
      const float4 state = rounded(quad_of(cells_[i]));
      multiply(products[0][0], products[0][1], state, in.keys[i]);
      multiply(products[1][0], products[1][1], state, in.queries[i]);
    }
#pragma unroll
    for (int i = 0; i < 4; i++) exchange[i / 2][i % 2][warp][lane] = quad_of(products[i / 2][i % 2]);
    __syncthreads();

    float deltas[2][4] = {};
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const float4 v = in.values[half], recalled = sum_over_warps(exchange[0][half]);
      multiply(deltas[0], deltas[1], rounded({v.x - recalled.x, v.y - recalled.y, v.z - recalled.z, v.w - recalled.w}),
               in.solved[half]);
    }
    const float4 u[] = {rounded(quad_of(deltas[0])), rounded(quad_of(deltas[1]))};
#pragma unroll
    for (int i = 0; i < 4 * kWarpSteps; i++) cells_[i / 4][i % 4] *= i % 2 ? in.decays[i / 4].y : in.decays[i / 4].x;
#pragma unroll
    for (int i = 0; i < kWarpSteps; i++) {
      const int pair = i % 2, half = i / 2;
      const float4 keys = in.final_keys[pair][half], high = rounded(keys);
      multiply(cells_[2 * pair], cells_[2 * pair + 1], u[half], high);
      multiply(cells_[2 * pair], cells_[2 * pair + 1], u[half],
               rounded({keys.x - high.x, keys.y - high.y, keys.z - high.z, keys.w - high.w}));
    }

    if (warp >= 2) return;
    const float4 sum = sum_over_warps(exchange[1][warp]);
    float outputs[] = {sum.x, sum.y, sum.z, sum.w};
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const float4 scores = in.scores[half];
      mma_tf32(outputs, u[half], warp ? scores.z : scores.x, warp ? scores.w : scores.y);
    }
    own_quad(chunk.values[blockIdx.z][warp]) = quad_of(outputs);
  }

 private:
  template <typename Visit>
  OCTAVO_DEVICE void for_each_cell(int dim, const Visit& visit) {
    const int first_key = threadIdx.x / kWarpSize * kWarpSteps * 8 + threadIdx.x % 4 * 2,
              value = threadIdx.x % kWarpSize / 4;
    if (first_key >= dim) return;
#pragma unroll
    for (int i = 0; i < 4 * kWarpSteps; i++)
      visit(cells_[i / 4][i % 4],
            (blockIdx.z * dim + first_key + i / 4 * 8 + i % 2) * kKdaStrip + value + i % 4 / 2 * 8);
  }

  float cells_[kWarpSteps][4] = {};
};

}  // namespace

extern "C" __global__ void __launch_bounds__(kKdaThreads, 2) kda_prepare(const __grid_constant__ KdaParams p) {
  await_previous_launch();
  __shared__ Lines lines;
  ChunkOfRun at;
  if (!at.find(p)) return;
  const KdaHead h{p, at.run, static_cast<int>(blockIdx.y)};
  const KdaLineMaker maker(p, h.head);
  maker.make<kKdaChunk>(h, at.first, at.begin, at.end, [&](int place, const Channels& values) {
    *reinterpret_cast<float4*>(&lines.of[maker.kind()][place][lane_channel()]) = quad_of(values);
  });
  const int position = at.first + threadIdx.x;
  if (threadIdx.x < kKdaChunk)
    lines.betas[threadIdx.x] = position >= at.begin && position < at.end ? sigmoid(h.beta(position)) : 0;
  if (float* snapshot = h.snapshot(at.end)) copy_history(h, p, at.end, snapshot);
  __syncthreads();
  if (threadIdx.x < kKdaDim) {
    float sum = 0;
#pragma unroll
    for (auto& line : lines.of[kKdaForget]) line[threadIdx.x] = sum += line[threadIdx.x];
  }
  __syncthreads();
  score_pairs(lines);
  KdaChunk& chunk = p.chunks[blockIdx.x * p.heads + h.head];
  write_fragments(lines, chunk);
  __syncthreads();
  if (threadIdx.x >= kWarpSize) return;
  solve(lines);
#pragma unroll
  for (int half = 0; half < 2; half++) {
    own_quad(chunk.solved[half]) = rounded(make_quad([&](int t, int i) { return lines.solved[t][8 * half + i]; }));
    own_quad(chunk.scores[half]) = rounded(make_quad([&](int t, int i) { return lines.scores[t][8 * half + i]; }));
  }
}

extern "C" __global__ void __launch_bounds__(kKdaScanThreads) kda_scan(const __grid_constant__ KdaParams p) {
  await_previous_launch();
  // Double-buffered, so one barrier a chunk is enough.
  __shared__ Exchange exchanges[2];
  const KdaHead h{p, p.slice(blockIdx.x), static_cast<int>(blockIdx.y)};
  if (!p.is_chunked(h.run)) return;
  KdaChunk* chunk = p.chunks + p.first_place(h.run) * p.heads + h.head;
  ScanInputs next;
  next.load(*chunk);
  ScanState state;
  state.load(h.source(), p.dim);
  // Its rows are all the step's own, and kda_prepare has read the old one.
  if (blockIdx.z == 0) copy_history(h, p, h.run.commit, h.state());
#pragma unroll 2
  for (int end = h.run.position / kKdaChunk * kKdaChunk; end < h.run.commit; chunk += p.heads) {
    const ScanInputs inputs = next;
    end += kKdaChunk;
    if (end < h.run.commit) next.load(chunk[p.heads]);
    state.advance(inputs, exchanges[end / kKdaChunk % 2], *chunk);
    if (float* snapshot = h.snapshot(end)) state.store(snapshot, p.dim);
  }
  state.store(h.state(), p.dim);
}

extern "C" __global__ void __launch_bounds__(kKdaThreads) kda_finish(const __grid_constant__ KdaParams p) {
  await_previous_launch();
  alignas(16) __shared__ float outputs[kKdaChunk][kStride];
  ChunkOfRun at;
  if (!at.find(p)) return;
  const KdaHead h{p, at.run, static_cast<int>(blockIdx.y)};
  const int warp = threadIdx.x / kWarpSize, value = 16 * warp + threadIdx.x % kWarpSize / 4;
#pragma unroll
  for (int half = 0; half < 2; half++) {
    const float4 quad = own_quad(p.chunks[blockIdx.x * p.heads + h.head].values[warp][half]);
    const int t = 8 * half + threadIdx.x % 4 * 2;
    outputs[t][value] = quad.x, outputs[t + 1][value] = quad.y, outputs[t][value + 8] = quad.z,
    outputs[t + 1][value + 8] = quad.w;
  }
  __syncthreads();
#pragma unroll
  for (int round = 0; round < kKdaChunk / kKdaWarps; round++) {
    const int t = round * kKdaWarps + warp, position = at.first + t;
    if (position < at.begin || position >= at.end) continue;
    Channels gates;
    load_gates(h, p, position, gates);
    finish_position(h, p, position, outputs[t], gates);
  }
}

}  // namespace octavo::cuda
