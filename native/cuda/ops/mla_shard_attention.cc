// Attention between the two exchanges of mla_exchange.cu, for each slice of rows that scratch can hold.
#include "kernels/cuda/attention/mla_exchange.h"
#include "kernels/cuda/operand.h"
#include "native/cuda/collectives.h"
#include "native/cuda/ops/mla_launcher.h"

namespace octavo::cuda {
namespace {

class ShardKernel {
 public:
  ShardKernel(Device& device, const MlaShardAttention& op)
      : device_(device),
        exchange_(device.shared<Collectives>().exchange()),
        slice_rows_(std::min(op.paging.rows.rows, kMaxDecodingRows)),
        attend_(device, op, op.shards.count * op.max_heads, slice_rows_),
        gather_(device.context().function("mla_gather_queries")),
        merge_(device.context().function("mla_merge_shards")) {
    MlaExchangeParams unused{};
    device.reserve_scratch(place_in_scratch(op, 0, unused));
  }

  void operator()(MlaShardAttention op, const Extent& extent) const {
    for (int left = ungathered_rows(extent); left > 0; left -= slice_rows_) {
      run(op, std::min(left, slice_rows_), extent.longest);
      op.skip_rows(slice_rows_);
    }
  }

 private:
  // Gives the bytes that it takes.
  size_t place_in_scratch(const MlaShardAttention& op, uintptr_t scratch, MlaExchangeParams& p) const {
    const size_t heads = attend_.base().heads;
    size_t end = attend_.scratch_bytes();
    const auto place = [&]<typename T>(T*& array, size_t row_items) {
      end = (end + 255) / 256 * 256;
      array = reinterpret_cast<T*>(scratch + end);
      end += slice_rows_ * row_items * sizeof(T);
    };
    place(p.all_absorbed, heads * kKvLoraRank);
    place(p.all_rope, heads * kQkRopeDim);
    place(p.own_rows, 1);
    place(p.own_selection, op.selection ? attend_.base().top_k : 0);
    place(p.counts, 1);
    place(p.results, operand_row_size(heads * kKvLoraRank));
    place(p.log_sums, heads);
    return end;
  }

  void run(const MlaShardAttention& op, int rows, int longest) const {
    using Params = MlaExchangeParams;
    Params p{};
    place_in_scratch(op, address(device_.scratch()), p);
    p.peers = Peers::group_of(device_.tp_group().rank(), op.shards.count);
    p.items = rows * op.max_heads;
    p.message_items = std::min(Params::kMaxMessageItems, exchange_.message_bytes() / (16 * Params::kItemVectors));
    p.max_heads = op.max_heads;
    if (op.own) {
      p.own_heads = op.own->heads;
      p.q_absorbed = op.own->q_absorbed.as<float>();
      p.q_rope = op.own->q_rope.as<float>();
      p.output = op.own->output.as<uint8_t>();
    }
    p.rows = op.paging.rows.as<Row>();
    p.selection = op.selection ? op.selection->as<int32_t>() : nullptr;
    p.selected = attend_.base().selected;
    p.table = page_table_of(op.paging);
    p.has_rope = op.cos_sin.width > 0;
    p.shard = key_shard_of(op.shards);

    MlaParams own = attend_.base();
    own.rows = p.own_rows;
    own.table = page_table_of(op.shards);
    own.cos_sin = op.cos_sin.as<float>();
    own.q_absorbed = p.all_absorbed;
    own.q_rope = p.all_rope;
    own.selection = p.own_selection;
    own.selected = {own.top_k, 0};
    own.counts = p.counts;
    own.output = const_cast<uint8_t*>(p.results);
    own.log_sums = const_cast<float*>(p.log_sums);
    own.row_count = rows;

    const int messages = divide_up(p.items, p.message_items);
    exchange_.exchange_messages(gather_, Params::kThreads, p, messages, rows);
    attend_(own, false, p.shard.most_keys_of(std::min(longest, context_of(op.paging))));
    exchange_.exchange_messages(merge_, Params::kThreads, p, messages);
  }

  Device& device_;
  Exchange& exchange_;
  int slice_rows_;
  MlaLauncher attend_;
  Function gather_, merge_;
};

}  // namespace

RowKernel<MlaShardAttention> prepare(Device& device, const MlaShardAttention& op) {
  require_own_shard(op.shards, device.tp_group().rank(), device.tp_group().size());
  if (op.shards.count == 1) throw std::runtime_error("there should be several shards");
  return ShardKernel(device, op);
}

}  // namespace octavo::cuda
