// KDA in chunks of 16 positions, for prefill. With G the running sum of g within a chunk, and G(n) its last:
//
//   A[t, i] = b(t) k(t) . (k(i) exp(G(t) - G(i))), i < t      U  = (I + A)^-1 diag(b) (V - (K exp G) S)
//   B[t, i] =      q(t) . (k(i) exp(G(t) - G(i))), i <= t     O  = (Q exp G) S + B U
//                                                             S' = diag(exp G(n)) S + (K exp(G(n) - G))^T U
//
//   kda_prepare  Block (chunk, head) makes all that does not depend on S, in float32. Only differences of G that are at
//                most 0 are exponentiated, and the inverse is by forward substitution. Shared memory bounds it.
//   kda_scan     Block (run, head, 16 values) goes through the chunks on tensor cores. An operand is two bfloat16
//                terms, which have float32's range and 16 bits: with nearly parallel keys the terms of U cancel, and
//                TF32's 11 bits would not do. S^T stays in the accumulators, and a warp has 32 of its keys, so the
//                warps add up their products once a chunk. One chunk's chain of dependent mma bounds it, and the next
//                one's loads are on their way.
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

OCTAVO_DEVICE float4 quad_of(const float (&c)[4]) { return {c[0], c[1], c[2], c[3]}; }

// A lane's part of a KdaChunk::Tile.
struct Tile {
  uint4 high, low;

  // Of columns 0 to 7, and 8 to 15.
  static OCTAVO_DEVICE Tile of(float4 left, float4 right) {
    Tile tile;
    split(left.x, left.y, tile.high.x, tile.low.x);
    split(left.z, left.w, tile.high.y, tile.low.y);
    split(right.x, right.y, tile.high.z, tile.low.z);
    split(right.z, right.w, tile.high.w, tile.low.w);
    return tile;
  }
  // Of cell(row, column).
  template <typename Cell>
  static OCTAVO_DEVICE Tile of(const Cell& cell) {
    return of(make_quad(cell), make_quad([&](int row, int column) { return cell(row, column + 8); }));
  }

  OCTAVO_DEVICE void load(KdaChunk::Tile& from) { high = own(from[0]), low = own(from[1]); }
  OCTAVO_DEVICE void store(KdaChunk::Tile& to) const { own(to[0]) = high, own(to[1]) = low; }

 private:
  static OCTAVO_DEVICE uint4& own(uint32_t (&term)[kWarpSize][4]) {
    return reinterpret_cast<uint4*>(term)[threadIdx.x % kWarpSize];
  }
  static OCTAVO_DEVICE void split(float first, float second, uint32_t& high, uint32_t& low) {
    high = pack_bf16(first, second);
    low = pack_bf16(first - __uint_as_float(high << 16), second - __uint_as_float(high & 0xffff0000));
  }
};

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
  const int first = 16 * warp;
  const auto decayed = [&](int kind) {
    return Tile::of([&](int t, int c) { return lines.of[kind][t][first + c] * __expf(sums[t][first + c]); });
  };
  decayed(kKdaKey).store(chunk.keys[warp]);
  decayed(kKdaQuery).store(chunk.queries[warp]);
  const auto final_key = [&](int c, int t) {
    return lines.of[kKdaKey][t][first + c] * __expf(sums[kKdaChunk - 1][first + c] - sums[t][first + c]);
  };
  Tile::of(final_key).store(chunk.final_keys[warp]);
#pragma unroll
  for (int half = 0; half < 2; half++)
    own_quad(chunk.values[warp][half]) =
        make_quad([&](int c, int t) { return lines.of[kKdaValue][8 * half + t][first + c]; });
  if (threadIdx.x < kKdaDim) chunk.decays[threadIdx.x] = __expf(sums[kKdaChunk - 1][threadIdx.x]);
}

constexpr int kScanWarps = kKdaScanThreads / kWarpSize, kWarpTiles = kKdaDim / 16 / kScanWarps;
constexpr int kWarpSteps = 2 * kWarpTiles;

// A warp's part of a chunk.
struct ScanInputs {
  Tile keys[kWarpTiles], queries[kWarpTiles], final_keys[kWarpTiles], solved, scores;
  float4 values[2];
  float2 decays[kWarpSteps];

  OCTAVO_DEVICE void load(KdaChunk& chunk) {
    const int first = threadIdx.x / kWarpSize * kWarpTiles;
#pragma unroll
    for (int i = 0; i < kWarpTiles; i++) {
      keys[i].load(chunk.keys[first + i]);
      queries[i].load(chunk.queries[first + i]);
      final_keys[i].load(chunk.final_keys[first + i]);
    }
#pragma unroll
    for (int i = 0; i < kWarpSteps; i++) decays[i] = load_pair(chunk.decays + 16 * first + 8 * i + threadIdx.x % 4 * 2);
#pragma unroll
    for (int i = 0; i < 2; i++) values[i] = own_quad(chunk.values[blockIdx.z][i]);
    solved.load(chunk.solved);
    scores.load(chunk.scores);
  }
};

// sums[16 x 8] += a[16 x 16] b[the first or the second 8 rows]^T.
OCTAVO_DEVICE void multiply_half(float (&sums)[4], const Tile& a, const Tile& b, bool second) {
  const auto add = [&](uint4 left, uint4 right) {
    mma_bf16(sums, left, second ? right.y : right.x, second ? right.w : right.z);
  };
  add(a.high, b.high), add(a.high, b.low), add(a.low, b.high);
}

// sums[16 x 16] += a b^T.
OCTAVO_DEVICE void multiply(float (&left)[4], float (&right)[4], const Tile& a, const Tile& b) {
  multiply_half(left, a, b, false);
  multiply_half(right, a, b, true);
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
    for (int i = 0; i < kWarpTiles; i++) {
      const Tile state = Tile::of(quad_of(cells_[2 * i]), quad_of(cells_[2 * i + 1]));
      multiply(products[0][0], products[0][1], state, in.keys[i]);
      multiply(products[1][0], products[1][1], state, in.queries[i]);
    }
#pragma unroll
    for (int i = 0; i < 4; i++) exchange[i / 2][i % 2][warp][lane] = quad_of(products[i / 2][i % 2]);
    __syncthreads();

    const auto unexplained = [&](int half) -> float4 {
      const float4 v = in.values[half], recalled = sum_over_warps(exchange[0][half]);
      return {v.x - recalled.x, v.y - recalled.y, v.z - recalled.z, v.w - recalled.w};
    };
    float deltas[2][4] = {};
    multiply(deltas[0], deltas[1], Tile::of(unexplained(0), unexplained(1)), in.solved);
    const Tile u = Tile::of(quad_of(deltas[0]), quad_of(deltas[1]));
#pragma unroll
    for (int i = 0; i < 4 * kWarpSteps; i++) cells_[i / 4][i % 4] *= i % 2 ? in.decays[i / 4].y : in.decays[i / 4].x;
#pragma unroll
    for (int i = 0; i < kWarpTiles; i++) multiply(cells_[2 * i], cells_[2 * i + 1], u, in.final_keys[i]);

    if (warp >= 2) return;
    const float4 sum = sum_over_warps(exchange[1][warp]);
    float outputs[] = {sum.x, sum.y, sum.z, sum.w};
    multiply_half(outputs, u, in.scores, warp);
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
  Tile::of([&](int t, int i) { return lines.solved[t][i]; }).store(chunk.solved);
  Tile::of([&](int t, int i) { return lines.scores[t][i]; }).store(chunk.scores);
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
