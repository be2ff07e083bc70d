// Plans the indexer's launches: indexer_scores.cu and top_k_per_row.cu, once for each slice of rows that scratch can
// hold. In prefill and in a large batch the rows are partitioned among the ranks round-robin, which evens out their
// work.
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

// In decode each rank would read every row's keys from DRAM. From this many rows on, sharing them repays a gather's
// latency at a few times top-k keys, and a graph does not know how many there are.
constexpr int kMinSharedDecodingRows = 8;

size_t candidate_bytes(unsigned threads) {
  return threads * IndexerParams::kThreadCandidates * IndexerParams::kCandidateBytes;
}

int stride_for(int longest) { return divide_up(longest, 256) * 256; }

class IndexerKernel {
 public:
  IndexerKernel(Device& device, const IndexerTopK& op)
      : device_(device),
        collectives_(device.shared<Collectives>()),
        ranks_(device.tp_group().size()),
        context_(context_of(op.paging)),
        score_(KernelChoices(device, is_fp8(op.cache) ? "indexer_top_k fp8" : "indexer_top_k")[op.head_weights.width]),
        top_k_(device.context().function("top_k_per_row", candidate_bytes(IndexerParams::kMaxTopThreads))),
        collect_(device.context().function("collect_selections")) {
    base_.heads = op.head_weights.width;
    base_.top_k = op.selection.width;
    base_.is_neox = op.rope_style == RopeStyle::kNeox;

    const size_t row_words = IndexerParams::row_words(stride_for(context_));
    const size_t decoding_rows = std::min<size_t>(kDecodingScoreWords / row_words, kMaxDecodingRows);
    score_words_ =
        std::clamp<size_t>(std::max(prefill_score_words() / row_words, decoding_rows), 1, op.selection.rows) *
        row_words;
    const size_t gathered_words =
        worth_sharing(context_) ? ranks_ * rank_words(std::min(op.selection.rows, kMaxLaunchRows)) : 0;
    if (context_ > base_.top_k) device.reserve_scratch((score_words_ + gathered_words) * sizeof(uint32_t));
  }

  void operator()(const IndexerTopK& op, const Extent& extent) const {
    const int longest = std::min(extent.longest, context_), rank = device_.tp_group().rank();
    if (longest <= base_.top_k) return;
    IndexerParams p = base_;
    p.rows = op.paging.rows.as<Row>();
    p.table = page_table_of(op.paging);
    p.cos_sin = op.cos_sin.as<float>();
    p.queries = op.queries.as<float>();
    p.head_weights = op.head_weights.as<float>();
    p.cache = op.cache.as<uint8_t>();
    p.selection = op.selection.as<int32_t>();
    if ((!is_prefill(extent) && extent.rows < kMinSharedDecodingRows) ||
        !worth_sharing(std::min(extent.mean_length, longest)))
      return select(p, extent, 0, 1, p.selection);

    int32_t* gathered = reinterpret_cast<int32_t*>(device_.scratch()) + score_words_;
    const size_t words_per_rank = rank_words(extent.rows);
    select(p, extent, rank, ranks_, gathered + rank * words_per_rank);
    collectives_.exchange().all_gather(gathered, words_per_rank * sizeof(int32_t));
    device_.context().launch(collect_, extent.rows, CollectSelectionsParams::kThreads, 0,
                             CollectSelectionsParams{p.rows, gathered, p.selection, words_per_rank, ranks_, p.top_k});
  }

 private:
  size_t prefill_score_words() const {
    return std::clamp(device_.target().l2_bytes, kMinScoreBytes, kMaxScoreBytes) / sizeof(uint32_t);
  }

  bool worth_sharing(int keys) const { return ranks_ > 1 && keys > int64_t{kKeysWorthSharing} * base_.top_k; }

  // One rank's selections, rounded up to 16 bytes.
  size_t rank_words(int rows) const { return (static_cast<size_t>(divide_up(rows, ranks_)) * base_.top_k + 3) / 4 * 4; }

  // Rows `first`, `first + stride` and so on, into consecutive rows of `selection`.
  void select(IndexerParams p, const Extent& extent, int first, int stride, int32_t* selection) const {
    const int longest = std::min(extent.longest, context_), rows = divide_up(extent.rows - first, stride);
    p.row_stride = stride;
    p.warps_share_row = !is_prefill(extent);
    p.scratch = reinterpret_cast<uint32_t*>(device_.scratch());
    p.stride = stride_for(longest);
    const size_t words = is_prefill(extent) ? std::min(score_words_, prefill_score_words()) : score_words_;
    const int max_rows = std::max<size_t>(1, words / IndexerParams::row_words(p.stride));
    for (int done = 0, slices = divide_up(rows, max_rows); done < rows; done += p.slice_rows, slices--) {
      p.slice_rows = divide_up(rows - done, slices);
      p.first_row = first + done * stride;
      p.selection = selection + static_cast<size_t>(done) * p.top_k;
      // Decoding rows lead the step. One long one must not give every later slice a grid of idle blocks.
      const int keys = done == 0 || p.warps_share_row ? longest : std::clamp(extent.mean_length, 1, longest);
      device_.context().launch(score_.kernels[0], scoring_grid(p, keys), IndexerParams::kScoreThreads, 0, p);
      const unsigned threads = top_k_threads(p, longest);
      const Grid grid = device_.prefetcher().widen(p.slice_rows, 1, 4, p.prefetch);
      device_.context().launch(top_k_, grid, threads, p.by_chunks(longest) ? candidate_bytes(threads) : 0, p);
    }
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

  // About 16 scores a thread, and for a long row enough to hold its candidates.
  static unsigned top_k_threads(const IndexerParams& p, int longest) {
    const int scores = p.by_chunks(longest) ? std::max(longest / IndexerParams::kChunkKeys, 16 * p.top_k) : longest;
    return std::clamp(std::bit_ceil(static_cast<unsigned>(scores / 16)), IndexerParams::kMinTopThreads,
                      IndexerParams::kMaxTopThreads);
  }

  Device& device_;
  Collectives& collectives_;
  int ranks_, context_;
  KernelChoice score_;
  Function top_k_, collect_;
  IndexerParams base_{};
  size_t score_words_;
};

}  // namespace

RowKernel<IndexerTopK> prepare(Device& device, const IndexerTopK& op) {
  require_width("an index key", op.cache.width, kIndexWidth);
  require_width("the RoPE part", op.cos_sin.width, kQkRopeDim);
  constexpr int kMaxHeads = IndexerParams::kMaxGroups * kGroupColumns;
  if (op.head_weights.width > kMaxHeads) {
    throw std::runtime_error("the indexer has " + std::to_string(op.head_weights.width) +
                             " heads, but the CUDA kernels serve at most " + std::to_string(kMaxHeads));
  }
  return IndexerKernel(device, op);
}

}  // namespace octavo::cuda
