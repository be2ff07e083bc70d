// residual (+)= round(sum over ranks of round(partial));  output = residual / rms(residual) * weight
//
// `round` is a packet's block-scaled float16 (packet.cuh), and sums are float32 in rank order. Both algorithms round
// at the same two points, so all ranks hold the same bits whichever runs. One rank alone rounds nothing.
//
// A block finishes a row, and a warp takes spans of 512 columns: each lane holds four float4s, 128 columns apart.
//
//   one_shot  Block (row, rank) sends the row to that rank, so several SMs feed the link. Every rank adds up every
//             span. One hop, and (ranks - 1) x the bytes: bound by latency.
//   two_shot  Each span goes to one owner, which adds it up and sends the sum to all. Two hops, and under 2 x the
//             bytes. Blocks loop over the rows, and together keep enough in flight to be bound by the link.
//
// No more blocks do that work than there are SMs, so all that wait on each other are resident. Any further rows of the
// grid prefetch weights (prefetch.cuh).
#include "kernels/cuda/collectives/packet.cuh"
#include "kernels/cuda/collectives/prefetch.cuh"
#include "kernels/cuda/operand.cuh"

namespace octavo::cuda {
namespace {

constexpr int kQuads = kLaneValues / 4;
constexpr int kThreads = kReduceMaxWarps * kWarpSize;
constexpr int kPacketsAtOnce = 4;

OCTAVO_DEVICE int warp_index() { return threadIdx.x / kWarpSize; }
OCTAVO_DEVICE int warp_count() { return blockDim.x / kWarpSize; }

OCTAVO_DEVICE int column_of(int span, int quad) {
  return span * kSpanColumns + (quad * kWarpSize + threadIdx.x % kWarpSize) * 4;
}

// Zeros past the row's end, or for no rows at all.
OCTAVO_DEVICE void load_span(LaneValues& values, const float* rows, int row, int width, int span) {
#pragma unroll
  for (int quad = 0; quad < kQuads; quad++) {
    const int column = column_of(span, quad);
    float4 loaded{};
    if (rows && column < width) loaded = *reinterpret_cast<const float4*>(rows + size_t(row) * width + column);
    float* to = values + 4 * quad;
    to[0] = loaded.x, to[1] = loaded.y, to[2] = loaded.z, to[3] = loaded.w;
  }
}

OCTAVO_DEVICE void store_span(const LaneValues& values, float* rows, int row, int width, int span) {
#pragma unroll
  for (int quad = 0; quad < kQuads; quad++) {
    const int column = column_of(span, quad);
    const float* from = values + 4 * quad;
    if (column < width) {
      *reinterpret_cast<float4*>(rows + size_t(row) * width + column) = {from[0], from[1], from[2], from[3]};
    }
  }
}

OCTAVO_DEVICE Packet partial_packet(const AllReduceParams& p, int row, int span) {
  LaneValues values;
  load_span(values, p.partial, row, p.width, span);
  return Packet::of(values);
}

OCTAVO_DEVICE float block_sum(float value) {
  __shared__ float warp_sums[kReduceMaxWarps];
  const int lane = threadIdx.x % kWarpSize;
  value = warp_sum(value);
  if (lane == 0) warp_sums[warp_index()] = value;
  __syncthreads();
  value = lane < warp_count() ? warp_sums[lane] : 0;
  __syncthreads();
  return warp_sum(value);
}

// `fetch(span, sums)` adds the span's sum over ranks to zeroed `sums`. Its wait hides the loads that come before it.
template <typename Fetch>
OCTAVO_DEVICE void finish_row(const AllReduceParams& p, int row, const Fetch& fetch) {
  LaneValues values, weights;
  float squares = 0;
  int span = warp_index();
  for (;; span += warp_count()) {
    load_span(values, p.accumulate ? p.residual : nullptr, row, p.width, span);
    load_span(weights, p.weight, 0, p.width, span);
    LaneValues sums = {};
    fetch(span, sums);
#pragma unroll
    for (int i = 0; i < kLaneValues; i++) {
      values[i] += sums[i];
      squares = fmaf(values[i], values[i], squares);
    }
    store_span(values, p.residual, row, p.width, span);
    if (span + warp_count() >= spans_of(p.width)) break;
  }
  const float scale = 1 / sqrtf(block_sum(squares) / p.width + p.epsilon);

  // The last span is still in registers, and up to 8,192 columns it is the only one.
  uint8_t* output = p.output + size_t(row) * operand_row_size(p.width);
  for (;;) {
#pragma unroll
    for (int i = 0; i < kLaneValues; i++) values[i] = values[i] * scale * weights[i];
    if (p.exact_output) store_span(values, p.exact_output, row, p.width, span);
#pragma unroll
    for (int quad = 0; quad < kQuads; quad++) {
      const float four[4] = {values[4 * quad], values[4 * quad + 1], values[4 * quad + 2], values[4 * quad + 3]};
      if (column_of(span, quad) < p.width) store_operand(output, p.width, column_of(span, quad), four);
    }
    span -= warp_count();
    if (span < 0) return;
    load_span(values, p.residual, row, p.width, span);
    load_span(weights, p.weight, 0, p.width, span);
  }
}

OCTAVO_DEVICE void count_use(uint32_t& counter, uint32_t uses) {
  __syncwarp();
  if (threadIdx.x % kWarpSize == 0) counter = uses + 1;
  __syncwarp();
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kThreads) all_reduce_one_rank(const __grid_constant__ AllReduceParams p) {
  const int row = p.first_row + blockIdx.x;
  finish_row(p, row, [&](int span, LaneValues& sums) { load_span(sums, p.partial, row, p.width, span); });
}

// A peer may be one call ahead, but not two, since it needs our packets to end a call. So slots are double-buffered.
extern "C" __global__ void __launch_bounds__(kThreads, 1)
    all_reduce_one_shot(const __grid_constant__ AllReduceParams p) {
  const Links& links = p.links;
  if (blockIdx.y >= links.ranks) return prefetch_weights(p.next, links.ranks);
  const int row = p.first_row + blockIdx.x, spans = spans_of(p.width);
  // Ranks start on different peers, and their own copy comes last.
  const int destination = (links.rank + 1 + blockIdx.y) % links.ranks;
  const auto first_slot = [&](int span) { return (blockIdx.x * spans + span) * links.ranks; };
  const auto counter = [&](int span) -> uint32_t& { return links.counters->one_shots[first_slot(span) + destination]; };
  const auto slots = [&](int span, uint32_t uses) {
    return links.recv_buffers[destination] + kOneShotAt + (uses % 2 * kOneShotSlots + first_slot(span)) * kPacketBytes;
  };

  for (int span = warp_index(); p.stages & kSend && span < spans; span += warp_count()) {
    const uint32_t uses = counter(span);
    LaneValues values;
    load_span(values, p.partial, row, p.width, span);
    if (!is_broken(links)) Packet::of(values).store(slots(span, uses) + links.rank * kPacketBytes, uses / 2);
    if (destination != links.rank) count_use(counter(span), uses);
  }
  if (destination != links.rank || !(p.stages & kReceive)) return;
  finish_row(p, row, [&](int span, LaneValues& sums) {
    const uint32_t uses = counter(span);
    LaneValues exact = {};
    receive_packets<kPacketsAtOnce>(links, links.patience_ns, slots(span, uses), 0, links.ranks, uses / 2, exact);
    Packet::of(exact).add_to(sums);
    count_use(counter(span), uses);
  });
}

// A rank sends its term only after the channel's previous sum has arrived, and the owner sends a sum only after all its
// terms have. No peer can be ahead of a slot's reader, so one buffer is enough.
extern "C" __global__ void __launch_bounds__(kThreads, 1)
    all_reduce_two_shot(const __grid_constant__ AllReduceParams p) {
  if (blockIdx.y > 0) return prefetch_weights(p.next, 1);
  const Links& links = p.links;
  const int spans = spans_of(p.width), first_channel = blockIdx.x * spans;
  const auto owner_of = [&](int span) { return (first_channel + span) % links.ranks; };
  const auto counter = [&](int span) -> uint32_t& { return links.counters->two_shots[first_channel + span]; };
  const auto sum_slot = [&](int span, int rank) {
    return links.recv_buffers[rank] + kSumsAt + (first_channel + span) * kPacketBytes;
  };
  bool alive = !is_broken(links);

  for (int row = p.first_row + blockIdx.x; row < p.end_row; row += gridDim.x) {
    for (int span = warp_index(); alive && span < spans; span += warp_count()) {
      const int owner = owner_of(span);
      const uint32_t uses = counter(span);
      uint8_t* terms = links.recv_buffers[owner] + kTermsAt + (first_channel + span - owner) * kPacketBytes;
      if (p.stages & kSend) partial_packet(p, row, span).store(terms + links.rank * kPacketBytes, uses);
      if (owner != links.rank || !(p.stages & kSum)) continue;
      LaneValues sums = {};
      alive = receive_packets<kPacketsAtOnce>(links, links.patience_ns, terms, 0, links.ranks, uses, sums);
      const Packet packet = Packet::of(sums);
#pragma unroll 1
      for (int distance = 1; alive && distance <= links.ranks; distance++) {
        packet.store(sum_slot(span, owner + distance - (owner + distance < links.ranks ? 0 : links.ranks)), uses);
      }
    }
    if (!(p.stages & kReceive)) continue;
    finish_row(p, row, [&](int span, LaneValues& sums) {
      const uint32_t uses = counter(span);
      // The owner may itself be waiting, and should time out first, since it knows which rank is late.
      const uint64_t patience_ns = links.patience_ns + links.patience_ns / 2;
      alive =
          alive && receive_packets<1>(links, patience_ns, sum_slot(span, links.rank), owner_of(span), 1, uses, sums);
      count_use(counter(span), uses);
    });
  }
}

}  // namespace octavo::cuda
