// data[rank] on every rank = that rank's own shard.
//
// Shards are divided into messages, which the blocks take round-robin; a thread moves 16 bytes at a time. The blocks
// together keep over 1 MB in flight, so the link's bandwidth bounds the speed.
#include "kernels/cuda/collectives/signal_buffers.cuh"

namespace octavo::cuda {

extern "C" __global__ void __launch_bounds__(kGatherThreads) all_gather(const __grid_constant__ AllGatherParams p) {
  const Links& links = p.links;
  SignalBuffers signals(links);
  const auto peer = [&](int distance) {
    return links.rank + distance - (links.rank + distance < links.ranks ? 0 : links.ranks);
  };
  for (int message = p.first_message + blockIdx.x; message < p.end_message; message += gridDim.x) {
    const size_t start = size_t(message) * links.message_bytes;
    const int vectors = min(p.rank_bytes - start, size_t(links.message_bytes)) / sizeof(uint4);
    const auto piece = [&](int rank) { return reinterpret_cast<uint4*>(p.data + rank * p.rank_bytes + start); };
    if (p.stages & kSend) {
      for (int i = threadIdx.x; signals.alive() && i < vectors; i += kGatherThreads) {
        const uint4 words = piece(links.rank)[i];
        for (int distance = 1; distance < links.ranks; distance++) store_relaxed(signals.to(peer(distance)) + i, words);
      }
      signals.post();
    }
    if (p.stages & kReceive) {
      // Later kernels may index with the data, so a failure leaves zeros.
      const bool arrived = signals.await();
      for (int i = threadIdx.x; i < vectors; i += kGatherThreads) {
        for (int distance = 1; distance < links.ranks; distance++) {
          piece(peer(distance))[i] = arrived ? load_relaxed(signals.from(peer(distance)) + i) : uint4{};
        }
      }
      signals.next();
    }
  }
}

}  // namespace octavo::cuda
