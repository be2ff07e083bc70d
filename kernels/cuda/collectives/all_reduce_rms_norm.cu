// residual (+)= round(sum over groups of round(sum over their ranks of round(partial)))
// output = residual / rms(residual) * weight
//
// `round` is a packet's block-scaled float16 (packet.cuh), and sums are float32 in rank order. There are one or two
// groups (params.h). All algorithms round at the same points, so all ranks hold the same bits whichever runs. One rank
// alone rounds nothing.
//
//   one_shot   Block (row, rank) sends the row to that rank, so several SMs feed the link. Every rank adds up every
//              span. One hop, and (ranks - 1) x the bytes: bound by latency.
//   two_shot   Each span goes to one owner, which adds it up and sends the sum to all. Two hops, and under 2 x the
//              bytes. Blocks loop over the rows, and together keep enough in flight to be bound by the link.
//   two_level  The same within each group, and between the hops a span's two owners swap their groups' sums. Three
//              hops and as many bytes, but the link between two switches carries the message once, not ranks / 2 times.
//
// No more blocks do that work than there are SMs, so all that wait on each other are resident.
#include "kernels/cuda/collectives/finish_row.cuh"
#include "kernels/cuda/prefetch.cuh"

namespace octavo::cuda {
namespace {

constexpr int kPacketsAtOnce = 4;

// The rounded sum over `count` ranks from `first_rank` on, which are whole groups.
template <typename SlotOf>
OCTAVO_DEVICE bool sum_ranks(const Links& links, int first_rank, int count, uint32_t writes, const SlotOf& slot_of,
                             Packet& sum) {
  const int size = group_size(links.ranks);
  Packet earlier = sum = {};
#pragma unroll 1
  for (int first = first_rank; first < first_rank + count; first += size) {
    LaneValues group = {};
    earlier = sum;
    if (!receive_packets<kPacketsAtOnce>(links, links.patience_ns, first, size, writes, slot_of, group)) return false;
    sum = Packet::of(group);
  }
  if (count == size) return true;
  LaneValues total = {};
  earlier.add_to(total), sum.add_to(total);
  sum = Packet::of(total);
  return true;
}

// One span's way through two-shot or two-level.
//
// A rank sends its term only after the channel's previous sum has arrived, and the owner sends a sum only after all its
// terms have. No peer can be ahead of those slots' readers. The other group's owner can be one use ahead, so the
// groups' sums are double-buffered.
template <bool kTwoLevel>
class Channel {
 public:
  OCTAVO_DEVICE Channel(const Links& links, int index)
      : links_(links),
        index_(index),
        owners_(kTwoLevel ? links.ranks / 2 : links.ranks),
        first_(kTwoLevel && links.rank >= owners_ ? owners_ : 0),
        turn_(unsigned(index) / unsigned(owners_)),
        owner_(first_ + index - turn_ * owners_),
        uses_(counter()) {}

  OCTAVO_DEVICE bool is_owner() const { return owner_ == links_.rank; }

  OCTAVO_DEVICE void send(const Packet& term) const { term.store(term_slot(links_.rank), uses_); }

  OCTAVO_DEVICE bool sum(int stages) const {
    Packet sum;
    if (!(stages & (kTwoLevel ? kSum | kSumGroups : kSum))) return true;
    // A launch that only adds the groups up finds the terms still there.
    if (!sum_ranks(links_, first_, owners_, uses_, [&](int rank) { return term_slot(rank); }, sum)) return false;
    if constexpr (kTwoLevel) {
      const int other = first_ ? owner_ - owners_ : owner_ + owners_;
      if (stages & kSum) sum.store(group_slot(owner_, other), uses_ / 2);
      if (!(stages & kSumGroups)) return true;
      // A sum of two has the same bits in either order.
      LaneValues total = {};
      sum.add_to(total);
      const auto slot_of = [&](int) { return group_slot(other, owner_); };
      if (!receive_packets<1>(links_, patience(5), other, 1, uses_ / 2, slot_of, total)) return false;
      sum = Packet::of(total);
    }
    // Its own copy comes last, and under pull that one serves all.
#pragma unroll 1
    for (int distance = links_.pull ? owners_ : 1; distance <= owners_; distance++) {
      sum.store(sum_slot(owner_ + distance - (owner_ + distance < first_ + owners_ ? 0 : owners_)), uses_);
    }
    return true;
  }

  OCTAVO_DEVICE bool receive(LaneValues& sums) const {
    return receive_packets<1>(links_, patience(6), owner_, 1, uses_, [&](int) { return sum_slot(links_.rank); }, sums);
  }

  OCTAVO_DEVICE void end() const { count_use(counter(), uses_); }

 private:
  static constexpr size_t kAt = kTwoShotAt + kTwoLevel * kTwoShotBytes;

  // An earlier hop should time out first, since it knows which rank is late.
  OCTAVO_DEVICE uint64_t patience(int quarters) const { return links_.patience_ns / 4 * quarters; }

  OCTAVO_DEVICE uint32_t& counter() const { return links_.counters->two_shots[kTwoLevel][index_]; }

  OCTAVO_DEVICE uint8_t* term_slot(int rank) const {
    return links_.buffer(rank, owner_) + kAt + (turn_ * owners_ + links_.visitor(rank, owner_) - first_) * kPacketBytes;
  }

  OCTAVO_DEVICE uint8_t* group_slot(int from, int to) const {
    return links_.buffer(from, to) + kGroupSumsAt + (2 * turn_ + uses_ % 2) * kPacketBytes;
  }

  OCTAVO_DEVICE uint8_t* sum_slot(int rank) const {
    return links_.buffer(owner_, rank) + kAt + kTermsBytes + index_ * kPacketBytes;
  }

  const Links& links_;
  // The span's owner is one of the `owners_` ranks from `first_` on, and this is the `turn_`th channel that it owns.
  const int index_, owners_, first_, turn_, owner_;
  const uint32_t uses_;
};

template <bool kTwoLevel>
OCTAVO_DEVICE void reduce_scatter_and_gather(const AllReduceParams& p) {
  if (prefetched_instead(p.prefetch)) return;
  const int spans = spans_of(p.width), first_channel = blockIdx.x * spans;
  bool alive = !is_broken(p.links);
  for (int row = p.first_row + blockIdx.x; row < p.end_row; row += p.prefetch.first_block) {
    for (int span = warp_index(); span < spans; span += warp_count()) {
      const Channel<kTwoLevel> channel(p.links, first_channel + span);
      const Packet term = partial_packet(p, row, span);
      if (alive && p.stages & kSend) channel.send(term);
      alive = alive && (!channel.is_owner() || channel.sum(p.stages));
    }
    if (!(p.stages & kReceive)) continue;
    finish_row(p, row, [&](int span, LaneValues& sums) {
      const Channel<kTwoLevel> channel(p.links, first_channel + span);
      alive = alive && channel.receive(sums);
      channel.end();
    });
  }
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kThreads) all_reduce_one_rank(const __grid_constant__ AllReduceParams p) {
  await_previous_launch();
  const int row = p.first_row + blockIdx.x;
  finish_row(p, row, [&](int span, LaneValues& sums) { load_span(sums, p.partial, row, p.width, span); });
}

// A peer may be one call ahead, but not two, since it needs our packets to end a call. So slots are double-buffered.
extern "C" __global__ void __launch_bounds__(kThreads, 1)
    all_reduce_one_shot(const __grid_constant__ AllReduceParams p) {
  await_previous_launch();
  if (prefetched_instead(p.prefetch)) return;
  const Links& links = p.links;
  const int row = p.first_row + blockIdx.x, spans = spans_of(p.width);
  // Ranks start on different peers, and their own copy comes last.
  const int destination = (links.rank + 1 + blockIdx.y) % links.ranks;
  const auto first_slot = [&](int span) { return (blockIdx.x * spans + span) * links.ranks; };
  const auto counter = [&](int span) -> uint32_t& { return links.counters->one_shots[first_slot(span) + destination]; };
  const auto slot = [&](int span, uint32_t uses, int source) {
    const int index = uses % 2 * kOneShotSlots + first_slot(span) + links.visitor(source, destination);
    return links.buffer(source, destination) + kOneShotAt + index * kPacketBytes;
  };

  for (int span = warp_index(); p.stages & kSend && span < spans; span += warp_count()) {
    const uint32_t uses = counter(span);
    LaneValues values;
    load_span(values, p.partial, row, p.width, span);
    if (!is_broken(links)) Packet::of(values).store(slot(span, uses, links.rank), uses / 2);
    if (destination != links.rank) count_use(counter(span), uses);
  }
  if (destination != links.rank || !(p.stages & kReceive)) return;
  finish_row(p, row, [&](int span, LaneValues& sums) {
    const uint32_t uses = counter(span);
    Packet sum;
    if (sum_ranks(links, 0, links.ranks, uses / 2, [&](int rank) { return slot(span, uses, rank); }, sum))
      sum.add_to(sums);
    count_use(counter(span), uses);
  });
}

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    all_reduce_two_shot(const __grid_constant__ AllReduceParams p) {
  await_previous_launch();
  reduce_scatter_and_gather<false>(p);
}

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    all_reduce_two_level(const __grid_constant__ AllReduceParams p) {
  await_previous_launch();
  reduce_scatter_and_gather<true>(p);
}

}  // namespace octavo::cuda
