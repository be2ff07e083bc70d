// all_reduce_rms_norm as a ring, whose data the copy engines carry from each rank to the next between these launches.
//
// The rows are divided into a part for each rank. For `ranks` steps, a rank adds its own partial sums of a part to
// those that it has received, and rounds them to packets (packet.cuh). Each part's total then goes round unchanged, so
// all ranks hold the same bits, though not those of the other algorithms. Every link carries under twice the message,
// and only to a neighbour. The links bound it, and the SMs are free while they work.
#include "kernels/cuda/collectives/finish_row.cuh"

namespace octavo::cuda {

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    all_reduce_ring_step(const __grid_constant__ RingStepParams p) {
  await_previous_launch();
  const int spans = spans_of(p.width), previous = (p.links.rank + p.links.ranks - 1) % p.links.ranks;
  bool alive = !is_broken(p.links);
  for (int index = blockIdx.x; index < p.part_rows; index += gridDim.x) {
    const int row = p.first_row + index;
    const auto step = [&](int span, LaneValues& total) {
      const size_t packet = index * spans + span;
      uint32_t& counter = p.links.counters->ring[packet];
      const uint32_t uses = counter;
      LaneValues values;
      load_span(values, p.sums && row < p.end_row ? p.partial : nullptr, row, p.width, span);
      const auto slot_of = [&](int) { return p.received + packet * kPacketBytes; };
      if (p.received)
        alive = alive && receive_packets<1>(p.links, p.links.patience_ns, previous, 1, uses, slot_of, values);
      if (p.sums) {
        const Packet sum = Packet::of(values);
        sum.store(p.sums + packet * kPacketBytes, uses);
        return sum.add_to(total);
      }
#pragma unroll
      for (int i = 0; i < kLaneValues; i++) total[i] = values[i];
      if (p.is_last) count_use(counter, uses);
    };
    if (p.finishes && row < p.end_row) {
      finish_row(p, row, step);
      continue;
    }
    for (int span = warp_index(); span < spans; span += warp_count()) {
      LaneValues unused = {};
      step(span, unused);
    }
  }
}

}  // namespace octavo::cuda
