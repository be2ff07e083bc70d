// Plans the indexer's launches: indexer_scores.cu and top_k_per_row.cu, once for each slice of rows that scratch can
// hold. In prefill and in a large batch the rows are partitioned among the ranks round-robin, which evens out their
// work. A few long rows have their keys divided instead, among the ranks of one PCIe switch, as all rows' are
// under a sharded cache.
#include <algorithm>

#include "native/cuda/collectives.h"
#include "native/cuda/kernel_table.h"
#include "native/cuda/ops/attention_widths.h"

namespace octavo::cuda {
namespace {

// A prefill's scores should about fit the L2 cache. The maximum holds those of 132 rows at GLM-5's full context.
constexpr int kMinScoreBytes = 48 << 20, kMaxScoreBytes = 128 << 20;
// A decoding batch is planned for the full context, and seldom fills it. This holds 256 rows of GLM-5's in one slice.
constexpr size_t kDecodingScoreWords = 64 << 20;
// Enough blocks for a row that one long row does not keep a batch of short ones waiting.
constexpr int kMinRowBlocks = 8;
// In prefill a warp scans at least this many keys, to repay the preparing of its queries.
constexpr int kMinWarpKeys = 512;
// A selection takes about as long to cross PCIe as this many times top-k keys take to score, by their peak rates.
constexpr int kKeysWorthSharing = 4;

size_t candidate_bytes(unsigned threads) {
  return threads * IndexerParams::kThreadCandidates * IndexerParams::kCandidateBytes;
}

int stride_for(int longest) { return divide_up(longest, 256) * 256; }

class IndexerKernel {
 public:
  IndexerKernel(Device& device, const IndexerTopK& op)
      : device_(device),
        exchange_(device.shared<Collectives>().exchange()),
        ranks_(device.tp_group().size()),
        context_(context_of(op.paging) >> pool_shift_of(op.pool_size)),
        score_(KernelChoices(device, is_fp8(op.cache) ? "indexer_top_k fp8" : "indexer_top_k")[op.head_weights.width]),
        top_k_(device.context().function("top_k_per_row", candidate_bytes(IndexerParams::kMaxTopThreads))),
        top_k_of_shards_(device.context().function("top_k_of_shards")) {
    base_.heads = op.head_weights.width;
    base_.top_k = op.selection.width;
    base_.pool_shift = pool_shift_of(op.pool_size);
    base_.is_neox = op.cos_sin.width > 0 && op.rope_style == RopeStyle::kNeox;

    const size_t row_words = IndexerParams::row_words(stride_for(context_));
    const size_t decoding_rows = std::min<size_t>(kDecodingScoreWords / row_words, kMaxDecodingRows);
    score_words_ =
        std::clamp<size_t>(std::max(prefill_score_words() / row_words, decoding_rows), 1, op.selection.rows) *
        row_words;
    candidate_rows_ = op.shards ? std::min(op.selection.rows, kMaxDecodingRows) : kMinSharedDecodingRows;
    const int shards = op.shards ? op.shards->count : group_size(ranks_);
    const size_t candidate_words = size_t{2} * candidate_rows_ * shards * base_.candidate_words();
    if (context_ > base_.top_k) device.reserve_scratch((score_words_ + candidate_words) * sizeof(uint32_t));
  }

  void operator()(const IndexerTopK& op, Extent extent) const {
    extent.longest >>= base_.pool_shift, extent.mean_length >>= base_.pool_shift;
    const int longest = std::min(extent.longest, context_), rank = device_.tp_group().rank();
    if (longest <= base_.top_k) return;
    IndexerParams p = base_;
    p.rows = op.paging.rows.as<Row>();
    p.table = p.key_table = of_pools(page_table_of(op.paging), p.pool_shift);
    p.cos_sin = floats_or_null(op.cos_sin);
    p.queries = op.queries.as<float>();
    p.head_weights = op.head_weights.as<float>();
    p.cache = op.cache.as<uint8_t>();
    p.selection = op.selection.as<int32_t>();
    if (op.shards) {
      p.shard = of_pools(key_shard_of(op.shards), p.pool_shift);
      p.key_table = of_pools(page_table_of(*op.shards), p.pool_shift);
      const int rows = ungathered_rows(extent);
      return rows > 0 ? select(p, {rows, rows, longest}, 0, 1) : void();
    }
    const bool few_rows = !is_prefill(extent) && extent.rows < kMinSharedDecodingRows;
    if (few_rows && longest > int64_t{kLongContextTopKs} * p.top_k)
      p.shard = {rank % group_size(ranks_), group_size(ranks_)};
    if (few_rows || !worth_sharing(std::min(extent.mean_length, longest))) return select(p, extent, 0, 1);
    select(p, extent, rank, ranks_);
    exchange_.all_gather(p.selection, op.selection.row_bytes, extent.rows, ranks_);
  }

 private:
  size_t prefill_score_words() const {
    return std::clamp(device_.target().l2_bytes, kMinScoreBytes, kMaxScoreBytes) / sizeof(uint32_t);
  }

  bool worth_sharing(int keys) const {
    return ranks_ > 1 && keys > int64_t{kKeysWorthSharing} * base_.top_k && base_.top_k == base_.candidate_words();
  }

  // Rows `first`, `first + stride` and so on.
  void select(IndexerParams p, const Extent& extent, int first, int stride) const {
    const int longest = p.shard.most_keys_of(std::min(extent.longest, context_));
    const int rows = divide_up(extent.rows - first, stride);
    p.row_stride = stride;
    p.warps_share_row = !is_prefill(extent);
    p.scratch = reinterpret_cast<uint32_t*>(device_.scratch());
    p.candidates = p.scratch + score_words_;
    p.stride = stride_for(longest);
    const size_t words = is_prefill(extent) ? std::min(score_words_, prefill_score_words()) : score_words_;
    const int max_rows = std::clamp<size_t>(words / IndexerParams::row_words(p.stride), 1,
                                            p.shard.count > 1 ? candidate_rows_ : INT_MAX);
    for (int done = 0, slices = divide_up(rows, max_rows); done < rows; done += p.slice_rows, slices--) {
      p.slice_rows = divide_up(rows - done, slices);
      p.first_row = first + done * stride;
      // Decoding rows lead the step. One long one must not give every later slice a grid of idle blocks.
      const int keys = done == 0 || p.warps_share_row ? longest : std::clamp(extent.mean_length, 1, longest);
      device_.context().launch(score_.kernels[0], scoring_grid(p, keys), IndexerParams::kScoreThreads, 0, p);
      const unsigned threads = top_k_threads(p, longest);
      launch_top_k(top_k_, threads, p.by_chunks(longest) ? candidate_bytes(threads) : 0, p);
      if (p.shard.count == 1) continue;
      exchange_.all_gather(p.candidates, p.candidate_words() * sizeof(uint32_t), 2 * p.slice_rows * p.shard.count,
                           p.shard.count);
      launch_top_k(top_k_of_shards_, threads_for(p.shard.count * p.top_k), 0, p);
    }
  }

  void launch_top_k(const Function& function, unsigned threads, size_t shared_bytes, IndexerParams p) const {
    const Grid grid = device_.prefetcher().with_spare_blocks(p.slice_rows, 1, Prefetcher::kTopK, p.prefetch);
    device_.context().launch(function, grid, threads, shared_bytes, p);
  }

  Grid scoring_grid(const IndexerParams& p, int keys) const {
    const int resident = score_.plan.blocks_per_multiprocessor * device_.target().multiprocessors;
    if (p.warps_share_row) {
      const int wanted = std::max(resident / p.slice_rows, kMinRowBlocks);
      return Grid(p.slice_rows, std::min(wanted, divide_up(keys, IndexerParams::kMinBlockKeys)));
    }
    // Several waves, so that the last one wastes little.
    const int across = divide_up(p.slice_rows, IndexerParams::kScoreWarps);
    return Grid(across, std::min(divide_up(8 * resident, across), divide_up(keys, kMinWarpKeys)));
  }

  // About 8 scores a thread.
  static unsigned threads_for(int scores) {
    return std::clamp(std::bit_ceil(static_cast<unsigned>(scores / 8)), IndexerParams::kMinTopThreads,
                      IndexerParams::kMaxTopThreads);
  }

  // For a long row, enough to hold its candidates.
  static unsigned top_k_threads(const IndexerParams& p, int longest) {
    return threads_for(p.by_chunks(longest) ? std::max(longest / IndexerParams::kChunkKeys, 16 * p.top_k) / 2
                                            : longest / 2);
  }

  Device& device_;
  Exchange& exchange_;
  int ranks_, context_, candidate_rows_;
  KernelChoice score_;
  Function top_k_, top_k_of_shards_;
  IndexerParams base_{};
  size_t score_words_;
};

}  // namespace

RowKernel<IndexerTopK> prepare(Device& device, const IndexerTopK& op) {
  require_width("an index key", op.cache.width, kIndexWidth);
  require_rope_width(op.cos_sin);
  constexpr int kMaxHeads = IndexerParams::kMaxGroups * kGroupColumns;
  if (op.head_weights.width > kMaxHeads) {
    throw std::runtime_error("the indexer has " + std::to_string(op.head_weights.width) +
                             " heads, but the CUDA kernels serve at most " + std::to_string(kMaxHeads));
  }
  if (op.shards) require_own_shard(*op.shards, device.tp_group().rank(), device.tp_group().size());
  return IndexerKernel(device, op);
}

}  // namespace octavo::cuda
