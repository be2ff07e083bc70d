// A task scores one row and selects from it, so scratch holds a context's scores for each thread and not for each row.
// Where rows are few, their scans are cut into parts first. In prefill the rows are dealt out among the ranks.
#include "native/cpu/collectives.h"
#include "native/cpu/ops/attention_plan.h"

namespace octavo::cpu {
namespace {

class Selector {
 public:
  Selector(Device& device, const SelectKeys& op)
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
    const size_t ranks = device_.team().size();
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

  // Dealing the rows in turn evens out their lengths.
  void select_together(std::span<const int> rows, int longest) {
    const size_t rank = device_.team().rank(), ranks = device_.team().size(), width = op_.selection.width;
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
    const int count = static_cast<int>(rows.size()), parts = key_parts(count, longest, pool.size());
    if (parts == 1) {
      pool.run(count, [&](int task, int thread) {
        score_part(rows[task], 0, 1, thread, scores(thread));
        choose(rows[task], thread, scores(thread));
      });
      return;
    }
    pool.run(count * parts, [&](int task, int thread) {
      score_part(rows[task / parts], task % parts, parts, thread, scores(task / parts));
    });
    pool.run(count, [&](int task, int thread) { choose(rows[task], thread, scores(task)); });
  }

  void score_part(int index, int part, int parts, int thread, float* scores) const {
    const int width = op_.cache.width, count = row(index).position + 1;
    float* queries = workspace(thread);
    std::copy_n(op_.queries.row<float>(index), op_.queries.width, queries);
    for (int head = 0; head < heads_; head++) {
      turn(queries + head * width, op_.rotation.row<float>(index), op_.rotation.width, op_.pairing == Pairing::kHalves);
    }
    const KeyList keys{op_.cache.as<uint16_t>(), width,   page_table_of(op_.paging),
                       row(index).sequence,      nullptr, key_format(op_.cache)};
    const auto score = OCTAVO_FOR_ISA(device_.isa(), score_keys);
    score(queries, op_.head_weights.row<float>(index), heads_, keys, part_start(count, part, parts),
          part_start(count, part + 1, parts), queries + op_.queries.width, scores);
  }

  void choose(int index, int thread, const float* scores) const {
    const std::span selection(op_.selection.row<int32_t>(index), op_.selection.width);
    auto* candidates = reinterpret_cast<uint32_t*>(workspace(thread + 1) - context_);
    best_positions(scores, row(index).position + 1, op_.selection.width, candidates, selection.data());
    const PageTable table = page_table_of(op_.paging);
    for (int32_t& key : selection) key = table.slot(row(index).sequence, key);
  }

  Device& device_;
  Collectives& collectives_;
  SelectKeys op_;
  int heads_, context_;
  size_t thread_floats_;
  std::vector<int> selecting_, own_;
};

}  // namespace

Kernel prepare(Device& device, const SelectKeys& op) {
  require_whole_vectors("an index key", op.cache.width);
  return Selector(device, op);
}

}  // namespace octavo::cpu
