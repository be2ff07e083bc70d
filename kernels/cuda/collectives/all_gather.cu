// data[item] on every peer = that item on the peer that holds it.
//
// A rank's items, end to end, are divided into messages; a thread moves 16 bytes at a time. The blocks together keep
// several round trips' worth in flight, so the link's bandwidth bounds the speed.
#include "kernels/cuda/collectives/signal_buffers.cuh"
#include "kernels/cuda/prefetch.cuh"

namespace octavo::cuda {

extern "C" __global__ void __launch_bounds__(kGatherThreads) all_gather(const __grid_constant__ AllGatherParams p) {
  await_previous_launch();
  if (prefetched_instead(p.prefetch)) return;
  const int own = p.peers.index_of(p.links.rank), vectors = p.links.message_bytes / sizeof(uint4);
  const auto peer_at = [&](int distance) {
    return own + distance - (own + distance < p.peers.count ? 0 : p.peers.count);
  };
  // Where a vector of a peer's `turn`th item lies, or null past its last.
  const auto place = [&](int peer, unsigned turn, unsigned vector) {
    const int item = turn * p.period + p.peers.rank(peer) % p.period;
    return item < p.items ? reinterpret_cast<uint4*>(p.data) + size_t(item) * p.item_vectors + vector : nullptr;
  };
  const auto for_each_vector = [&](int message, const auto& visit) {
    for (int i = threadIdx.x; i < vectors; i += kGatherThreads) {
      const unsigned index = message * vectors + i;
      visit(i, index / p.item_vectors, index % p.item_vectors);
    }
  };
  const auto send = [&](const SignalBuffers& signals, int message) {
    for_each_vector(message, [&](int i, unsigned turn, unsigned vector) {
      uint4* kept = place(own, turn, vector);
      if (!kept) return;
      const uint4* source = reinterpret_cast<const uint4*>(p.source);
      const uint4 words = source ? * kept = source[size_t(p.source_items[turn]) * p.item_vectors + vector] : *kept;
      for (int distance = 1; distance < p.peers.count; distance++)
        store_relaxed(signals.to(peer_at(distance)) + i, words);
    });
  };
  const auto receive = [&](const SignalBuffers& signals, int message) {
    for_each_vector(message, [&](int i, unsigned turn, unsigned vector) {
      constexpr int kAtOnce = 3;
      for (int first = 1; first < p.peers.count; first += kAtOnce) {
        uint4* places[kAtOnce];
        // Later kernels may index with the data, so a failure leaves zeros.
        uint4 words[kAtOnce] = {};
#pragma unroll
        for (int at = 0; at < kAtOnce; at++) {
          places[at] = first + at < p.peers.count ? place(peer_at(first + at), turn, vector) : nullptr;
          if (places[at] && signals.alive()) words[at] = load_relaxed(signals.from(peer_at(first + at)) + i);
        }
#pragma unroll
        for (int at = 0; at < kAtOnce; at++) {
          if (places[at]) *places[at] = words[at];
        }
      }
    });
  };
  exchange_messages(p, send, receive);
}

}  // namespace octavo::cuda
