// The ranks of a group publish their queries. Each attends to its own keys for all of the group's heads and publishes
// the results, and each then merges those of its own heads. Rows go through the mailboxes in batches.
#include "native/cpu/collectives.h"
#include "native/cpu/ops/attention_plan.h"

namespace octavo::cpu {
namespace {

class ShardKernel {
 public:
  ShardKernel(Device& device, const MlaShardAttention& op)
      : device_(device),
        collectives_(device.shared<Collectives>()),
        op_(op),
        shard_(key_shard_of(op.shards)),
        first_rank_(device.tp_group().rank() - shard_.index),
        heads_(shard_.count * op.max_heads),
        top_k_(selection_of(op).max_keys()),
        list_floats_(op.selection ? round_to_cache_lines(top_k_) : 0),
        query_floats_(op.max_heads * op.cache.width),
        result_floats_(round_to_cache_lines(heads_ * (op.kv_lora_rank + 2))),
        batch_(Collectives::kMessageBytes / sizeof(float) / std::max(query_floats_, result_floats_)),
        split_kv_(device, heads_, op.cache.width, op.kv_lora_rank, list_floats_) {
    if (batch_ == 0) throw std::runtime_error("a row's heads are too large for the mailbox");
  }

  void operator()(const Extent& extent) const {
    const int rows = ungathered_rows(extent), keys = shard_.most_keys_of(std::min(extent.longest, top_k_));
    for (int first = 0; first < rows; first += batch_) run(first, std::min(batch_, rows - first), keys);
  }

 private:
  const Row& row(int index) const { return op_.paging.rows.as<Row>()[index]; }

  PartialAttention result_in(const float* message, int item, int head = 0) const {
    float* sums = const_cast<float*>(message) + item * result_floats_;
    float* maxima = sums + heads_ * op_.kv_lora_rank;
    return {sums + head * op_.kv_lora_rank, maxima + head, maxima + heads_ + head};
  }

  void run(int first, int count, int keys) const {
    device_.pool().run(count, [&](int item, int) {
      float* queries = collectives_.outbox<float>() + item * query_floats_;
      std::fill_n(queries, query_floats_, 0.0f);
      if (op_.own) concat_queries(op_, *op_.own, first + item, queries);
    });
    collectives_.publish();
    split_kv_.run(
        count, keys, [&](int item, auto... rest) { attend_split(first + item, item, rest...); },
        [&](int item, const PartialAttention& partial, int splits) {
          split_kv_.merge(partial, splits, result_in(collectives_.outbox<float>(), item));
        });
    collectives_.publish();
    if (op_.own) device_.pool().run(count, [&](int item, int) { merge_shards(first + item, item); });
  }

  void attend_split(int index, int item, int split, int splits, float* workspace,
                    const PartialAttention& result) const {
    const bool sparse = row(index).position >= top_k_;
    int32_t* slots = reinterpret_cast<int32_t*>(workspace);
    int count = sparse ? 0 : shard_.keys_of(row(index).position + 1);
    const Selection selected = selection_of(op_);
    const PageTable table = page_table_of(op_.paging);
    const auto [token, position, sequence, slot] = row(index);
    for (int i = 0; sparse && i < selected.keys_at(position); i++) {
      slots[count] = shard_.own_slot(selected.slot(op_.selection->row<int32_t>(index), table, sequence, position, i));
      count += slots[count] >= 0;
    }
    float* queries = workspace + list_floats_;
    for (int rank = 0; rank < shard_.count; rank++) {
      std::copy_n(collectives_.message<float>(first_rank_ + rank) + item * query_floats_, query_floats_,
                  queries + rank * query_floats_);
    }
    const KeyList keys{op_.cache.as<uint16_t>(), op_.cache.width,          page_table_of(op_.shards),
                       row(index).sequence,      sparse ? slots : nullptr, key_format(op_.cache)};
    const auto attend = OCTAVO_FOR_ISA(device_.isa(), attend_keys);
    attend(queries, heads_, op_.kv_lora_rank, keys, split_start(count, split, splits),
           split_start(count, split + 1, splits), queries + heads_ * keys.width, result);
  }

  void merge_shards(int index, int item) const {
    float* output = op_.own->output.row<float>(index);
    if (row(index).position < 0) return void(std::fill_n(output, op_.own->output.width, 0.0f));
    const auto merge = OCTAVO_FOR_ISA(device_.isa(), merge_attention);
    merge(result_in(collectives_.message<float>(first_rank_), item, shard_.index * op_.max_heads), shard_.count,
          ProcessGroup::kMailboxBytes / sizeof(float), op_.own->heads, op_.kv_lora_rank, output);
  }

  Device& device_;
  Collectives& collectives_;
  MlaShardAttention op_;
  KeyShard shard_;
  int first_rank_, heads_, top_k_;
  size_t list_floats_, query_floats_, result_floats_;
  int batch_;
  SplitKv split_kv_;
};

}  // namespace

Kernel prepare(Device& device, const MlaShardAttention& op) {
  require_own_shard(op.shards, device.tp_group().rank(), device.tp_group().size());
  require_whole_vectors("the latent", op.kv_lora_rank);
  require_whole_vectors("a key", op.cache.width);
  return ShardKernel(device, op);
}

}  // namespace octavo::cpu
