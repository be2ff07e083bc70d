// A task scores one row and selects from it, so scratch holds a context's scores for each thread and not for each row.
// Where rows are few, their keys are split among tasks. In prefill the rows are partitioned among the ranks.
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
        context_(context_of(op.paging)),
        thread_floats_(op.queries.width + tile_workspace(heads_, op.cache.width) + context_) {
    const int threads = device.pool().size();
    device.reserve_scratch((threads * thread_floats_ + size_t{1} * enough_tasks(threads) * context_) * sizeof(float));
  }

  void operator()(const Extent& extent) {
    selecting_.clear();
    for (int index = 0; index < extent.rows; index++) {
      if (row(index).position >= op_.selection.width) selecting_.push_back(index);
    }
    const size_t ranks = device_.tp_group().size();
    const size_t round = ranks * (Collectives::kMessageBytes / op_.selection.row_bytes);
    if (ranks == 1 || !is_prefill(extent) || round == 0) return select(selecting_, extent.longest);
    for (size_t first = 0; first < selecting_.size(); first += round) {
      select_together(std::span(selecting_).subspan(first, std::min(round, selecting_.size() - first)), extent.longest);
    }
  }

 private:
  const Row& row(int index) const { return op_.paging.rows.as<Row>()[index]; }
  float* workspace(int thread) const { return reinterpret_cast<float*>(device_.scratch()) + thread * thread_floats_; }
  float* scores(size_t index) const { return workspace(device_.pool().size()) + index * context_; }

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
    const int width = op_.cache.width, count = row(index).position + 1;
    float* queries = workspace(thread);
    std::copy_n(op_.queries.row<float>(index), op_.queries.width, queries);
    for (int head = 0; head < heads_; head++) {
      apply_rope(queries + head * width, op_.cos_sin.row<float>(index), op_.cos_sin.width,
                 op_.rope_style == RopeStyle::kNeox);
    }
    const KeyList keys{op_.cache.as<uint16_t>(), width,   page_table_of(op_.paging),
                       row(index).sequence,      nullptr, key_format(op_.cache)};
    const auto score = OCTAVO_FOR_ISA(device_.isa(), indexer_scores);
    score(queries, op_.head_weights.row<float>(index), heads_, keys, split_start(count, split, splits),
          split_start(count, split + 1, splits), queries + op_.queries.width, scores);
  }

  void choose(int index, int thread, const float* scores) const {
    const std::span selection(op_.selection.row<int32_t>(index), op_.selection.width);
    auto* candidates = reinterpret_cast<uint32_t*>(workspace(thread + 1) - context_);
    top_k_positions(scores, row(index).position + 1, op_.selection.width, candidates, selection.data());
    const PageTable table = page_table_of(op_.paging);
    for (int32_t& key : selection) key = table.slot(row(index).sequence, key);
  }

  Device& device_;
  Collectives& collectives_;
  IndexerTopK op_;
  int heads_, context_;
  size_t thread_floats_;
  std::vector<int> selecting_, own_;
};

}  // namespace

Kernel prepare(Device& device, const IndexerTopK& op) {
  require_whole_vectors("an index key", op.cache.width);
  return IndexerKernel(device, op);
}

}  // namespace octavo::cpu
