// The indexer's scan for one row: score(t) = sum over heads j of weight[j] * relu(query[j] . key[t]).
//
// Each tile of float16 keys is read and widened once for all heads; the multiply-adds bound the speed. A key's score
// does not depend on its place in a tile, so the scan may be split anywhere and still give the same bits.
#include "kernels/cpu/isa/key_tile.h"

namespace octavo::cpu::OCTAVO_ISA {

void indexer_scores(const float* queries, const float* weights, int heads, const KeyList& keys, int first, int end,
                    float* workspace, float* scores) {
  float* tile = workspace;
  float* products = tile + kTileKeys * keys.width;
  for (; first < end; first += kTileKeys) {
    widen_tile(keys, first, end, tile);
    multiply_tile(queries, heads, tile, keys.width, products);
    for (int key = 0; key < kTileKeys; key += kLanes) {
      Floats sum{};
      for (int head = 0; head < heads; head++) {
        sum += weights[head] * max(load(products + head * kTileKeys + key), Floats{});
      }
      store(scores + first + key, sum);
    }
  }
}

}  // namespace octavo::cpu::OCTAVO_ISA
