// The gathered pages go through the mailboxes in tiles of 16 rows, which are whole in every format.
#include <cstring>

#include "native/cpu/collectives.h"
#include "native/cpu/ops/attention_plan.h"

namespace octavo::cpu {
namespace {

void gather(Device& device, const GatherKv& op, const GatherKv::Part& part, int pages) {
  Collectives& collectives = device.shared<Collectives>();
  const int page_tiles = part.page_rows / kTileKeys, tiles = pages * page_tiles;
  const int first_rank = device.tp_group().rank() - op.shards.index;
  const size_t tile_bytes = kTileKeys * part.cache.row_bytes;
  const int batch = Collectives::kMessageBytes / tile_bytes;
  const auto tile_of = [&](const Buffer& buffer, size_t page, int tile) {
    return buffer.as<uint8_t>() + (page * page_tiles + tile % page_tiles) * tile_bytes;
  };
  for (int first = 0; first < tiles; first += batch) {
    const int count = std::min(batch, tiles - first);
    for (int i = 0; i < count; i++) {
      const int page = op.pages.as<int32_t>()[(first + i) / page_tiles];
      if (page < 0 || page >= part.cache.rows / part.page_rows) throw std::runtime_error("there is no such page");
      std::memcpy(collectives.outbox<uint8_t>() + i * tile_bytes, tile_of(part.cache, page, first + i), tile_bytes);
    }
    collectives.publish();
    device.pool().run(count, [&](int i, int) {
      for (int shard = 0; shard < op.shards.count; shard++) {
        std::memcpy(tile_of(part.output, (first + i) / page_tiles * op.shards.count + shard, first + i),
                    collectives.message<uint8_t>(first_rank + shard) + i * tile_bytes, tile_bytes);
      }
    });
  }
}

}  // namespace

Kernel prepare(Device&, const MapGathered& op) {
  return [map = problem_of(op)](const Extent& extent) {
    for (int row = 0; row < extent.rows; row++) map.map_row(row, 0, 1);
  };
}

Kernel prepare(Device& device, const GatherKv& op) {
  require_own_shard(op.shards, device.tp_group().rank(), device.tp_group().size());
  device.shared<Collectives>();
  for (const GatherKv::Part& part : op.parts) {
    if (kTileKeys * part.cache.row_bytes > Collectives::kMessageBytes)
      throw std::runtime_error("a key is too large for the mailbox");
  }
  return [&device, op](const Extent& extent) {
    for (const GatherKv::Part& part : op.parts) gather(device, op, part, gathered_pages(op, extent));
  };
}

}  // namespace octavo::cpu
