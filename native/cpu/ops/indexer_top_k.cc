// A task scores one row and selects from it, so scratch holds a context's scores for each thread and not for each row.
// Where rows are few, their keys are split among tasks. In prefill the rows are partitioned among the ranks.
// Under a sharded cache each rank publishes the top-k of its own keys, and all select among those.
#include <numeric>

#include "kernels/score_order.h"
#include "native/cpu/collectives.h"
#include "native/cpu/ops/attention_plan.h"

namespace octavo::cpu {
namespace {

class IndexerKernel {
 public:
  IndexerKernel(Device& device, const IndexerTopK& op)
      : device_(device),
        collectives_(device.shared<Collectives>()),
        op_(op),
        heads_(op.head_weights.width),
        pool_shift_(pool_shift_of(op.pool_size)),
        context_(context_of(op.paging) >> pool_shift_),
        shard_(of_pools(key_shard_of(op.shards), pool_shift_)),
        choice_floats_(op.shards ? 2 * std::max(context_, shard_.count * op.selection.width) : context_),
        thread_floats_(op.queries.width + tile_workspace(heads_, op.cache.width) + choice_floats_) {
    const int threads = device.pool().size();
    device.reserve_scratch((threads * thread_floats_ + size_t{1} * enough_tasks(threads) * context_) * sizeof(float));
  }

  void operator()(Extent extent) {
    extent.longest >>= pool_shift_;
    if (op_.shards) return select_among_shards(extent);
    list_selecting(0, extent.rows);
    const size_t ranks = device_.tp_group().size();
    const size_t round = ranks * (Collectives::kMessageBytes / op_.selection.row_bytes);
    if (ranks == 1 || !is_prefill(extent) || round == 0) return select(selecting_, extent.longest);
    for (size_t first = 0; first < selecting_.size(); first += round) {
      select_together(std::span(selecting_).subspan(first, std::min(round, selecting_.size() - first)), extent.longest);
    }
  }

 private:
  Row row(int index) const { return pooled(op_.paging.rows.as<Row>()[index], pool_shift_); }
  float* workspace(int thread) const { return reinterpret_cast<float*>(device_.scratch()) + thread * thread_floats_; }
  float* scores(size_t index) const { return workspace(device_.pool().size()) + index * context_; }

  void list_selecting(int first, int end) {
    selecting_.clear();
    for (int index = first; index < end; index++) {
      if (row(index).position >= op_.selection.width) selecting_.push_back(index);
    }
  }

  // A candidate is its score's order above its position's complement, so the largest win. Zeros pad a rank's list.
  void select_among_shards(const Extent& extent) {
    const int width = op_.selection.width, rows = ungathered_rows(extent);
    const int first_rank = device_.tp_group().rank() - shard_.index;
    const int batch = Collectives::kMessageBytes / sizeof(uint64_t) / width;
    for (batch_start_ = 0; batch_start_ < rows; batch_start_ += batch) {
      list_selecting(batch_start_, std::min(batch_start_ + batch, rows));
      if (selecting_.empty()) continue;
      select(selecting_, shard_.most_keys_of(extent.longest));
      collectives_.publish();
      device_.pool().run(selecting_.size(), [&](int task, int thread) {
        const int index = selecting_[task];
        auto* all = reinterpret_cast<uint64_t*>(workspace(thread + 1) - choice_floats_);
        for (int rank = 0; rank < shard_.count; rank++) {
          std::copy_n(collectives_.message<uint64_t>(first_rank + rank) + (index - batch_start_) * width, width,
                      all + rank * width);
        }
        std::nth_element(all, all + width - 1, all + shard_.count * width, std::greater());
        const std::span selection(op_.selection.row<int32_t>(index), width);
        std::transform(all, all + width, selection.begin(), [](uint64_t candidate) { return ~uint32_t(candidate); });
        std::ranges::sort(selection);
        to_slots(index, selection);
      });
    }
  }

  void to_slots(int index, std::span<int32_t> positions) const {
    const PageTable table = of_pools(page_table_of(op_.paging), pool_shift_);
    for (int32_t& key : positions) key = table.slot(row(index).sequence, key);
  }

  // Round-robin evens out the ranks' work.
  void select_together(std::span<const int> rows, int longest) {
    const size_t rank = device_.tp_group().rank(), ranks = device_.tp_group().size(), width = op_.selection.width;
    own_.clear();
    for (size_t i = rank; i < rows.size(); i += ranks) own_.push_back(rows[i]);
    select(own_, longest);
    for (size_t i = 0; i < own_.size(); i++) {
      std::copy_n(op_.selection.row<int32_t>(own_[i]), width, collectives_.outbox<int32_t>() + i * width);
    }
    collectives_.publish();
    for (size_t i = 0; i < rows.size(); i++) {
      const int32_t* selection = collectives_.message<int32_t>(i % ranks) + i / ranks * width;
      std::copy_n(selection, width, op_.selection.row<int32_t>(rows[i]));
    }
  }

  void select(std::span<const int> rows, int longest) const {
    if (rows.empty()) return;
    ThreadPool& pool = device_.pool();
    const int count = static_cast<int>(rows.size()), splits = kv_splits(count, longest, pool.size());
    if (splits == 1) {
      pool.run(count, [&](int task, int thread) {
        score_split(rows[task], 0, 1, thread, scores(thread));
        choose(rows[task], thread, scores(thread));
      });
      return;
    }
    pool.run(count * splits, [&](int task, int thread) {
      score_split(rows[task / splits], task % splits, splits, thread, scores(task / splits));
    });
    pool.run(count, [&](int task, int thread) { choose(rows[task], thread, scores(task)); });
  }

  void score_split(int index, int split, int splits, int thread, float* scores) const {
    const int width = op_.cache.width, count = shard_.keys_of(row(index).position + 1);
    float* queries = workspace(thread);
    std::copy_n(op_.queries.row<float>(index), op_.queries.width, queries);
    for (int head = 0; head < heads_; head++) {
      apply_rope(queries + head * width, op_.cos_sin.row<float>(index), op_.cos_sin.width,
                 op_.rope_style == RopeStyle::kNeox);
    }
    const PageTable table = of_pools(op_.shards ? page_table_of(*op_.shards) : page_table_of(op_.paging), pool_shift_);
    const KeyList keys{op_.cache.as<uint16_t>(), width, table, row(index).sequence, nullptr, key_format(op_.cache)};
    const auto score = OCTAVO_FOR_ISA(device_.isa(), indexer_scores);
    score(queries, op_.head_weights.row<float>(index), heads_, keys, split_start(count, split, splits),
          split_start(count, split + 1, splits), queries + op_.queries.width, scores);
  }

  void choose(int index, int thread, const float* scores) const {
    const int width = op_.selection.width, seen = row(index).position + 1, keys = shard_.keys_of(seen);
    const std::span selection(op_.selection.row<int32_t>(index), std::min(width, keys));
    auto* orders = reinterpret_cast<uint32_t*>(workspace(thread + 1) - choice_floats_);
    if (keys > width) {
      top_k_positions(scores, keys, width, orders, selection.data());
    } else {
      std::iota(selection.begin(), selection.end(), 0);
    }
    if (!op_.shards) return to_slots(index, selection);
    uint64_t* candidates = collectives_.outbox<uint64_t>() + (index - batch_start_) * width;
    std::fill_n(candidates, width, 0);
    std::ranges::transform(selection, candidates, [&](int key) {
      return uint64_t{score_order(std::bit_cast<uint32_t>(scores[key]))} << 32 |
             ~uint32_t(shard_.position_of(key, seen));
    });
  }

  Device& device_;
  Collectives& collectives_;
  IndexerTopK op_;
  int heads_, pool_shift_, context_;
  KeyShard shard_;
  size_t choice_floats_, thread_floats_;
  int batch_start_ = 0;
  std::vector<int> selecting_, own_;
};

}  // namespace

Kernel prepare(Device& device, const IndexerTopK& op) {
  require_whole_vectors("an index key", op.cache.width);
  if (op.shards) {
    require_own_shard(*op.shards, device.tp_group().rank(), device.tp_group().size());
    if (op.selection.width * sizeof(uint64_t) > Collectives::kMessageBytes)
      throw std::runtime_error("a selection is too large for the mailbox");
  }
  return IndexerKernel(device, op);
}

}  // namespace octavo::cpu
