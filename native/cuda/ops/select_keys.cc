// Plans the indexer's launches: score_keys.cu and top_keys.cu, once for each slice of rows that scratch can hold.
// In prefill the rows are dealt out among the ranks in turn, which evens out their lengths.
#include <algorithm>

#include "native/cuda/collectives.h"
#include "native/cuda/kernel_table.h"
#include "native/cuda/ops/attention_widths.h"

namespace octavo::cuda {
namespace {

// A prefill's scores should about fit the L2 cache. The most holds those of 132 rows at GLM-5's full context.
constexpr int kLeastScoreBytes = 48 << 20, kMostScoreBytes = 128 << 20;
// A decoding batch is planned for the full context, and seldom fills it. This holds 256 rows of GLM-5's in one slice.
constexpr size_t kDecodingScoreWords = 64 << 20;
// Enough blocks for a row that one long row does not keep a batch of short ones waiting.
constexpr int kLeastRowBlocks = 8;
// In prefill a warp scans at least this many keys, to repay the preparing of its queries.
constexpr int kLeastWarpKeys = 512;
// A selection takes about as long to cross PCIe as this many times top-k keys take to score, by their peak rates.
constexpr int kKeysWorthSharing = 4;

int stride_for(int longest) { return divide_up(longest, 256) * 256; }

class Selector {
 public:
  Selector(Device& device, const SelectKeys& op)
      : device_(device),
        collectives_(device.shared<Collectives>()),
        ranks_(device.team().size()),
        context_(context_of(op.paging)),
        score_(KernelChoices(device, is_fp8(op.cache) ? "select_keys fp8" : "select_keys")[op.head_weights.width]),
        choose_(device.context().function("top_keys")),
        collect_(device.context().function("collect_selections")) {
    base_.heads = op.head_weights.width;
    base_.top_k = op.selection.width;
    base_.by_halves = op.pairing == Pairing::kHalves;

    const size_t row_words = SelectParams::row_words(stride_for(context_));
    const size_t decoding_rows = std::min<size_t>(kDecodingScoreWords / row_words, kMostDecodingRows);
    score_words_ =
        std::clamp<size_t>(std::max(prefill_score_words() / row_words, decoding_rows), 1, op.selection.rows) *
        row_words;
    const size_t gathered_words =
        worth_sharing(context_) ? ranks_ * run_words(std::min(op.selection.rows, kMostLaunchRows)) : 0;
    if (context_ > base_.top_k) device.reserve_scratch((score_words_ + gathered_words) * sizeof(uint32_t));
  }

  void operator()(const SelectKeys& op, const Extent& extent) const {
    const int longest = std::min(extent.longest, context_), rank = device_.team().rank();
    if (longest <= base_.top_k) return;
    SelectParams p = base_;
    p.rows = op.paging.rows.as<Row>();
    p.table = page_table_of(op.paging);
    p.rotation = op.rotation.as<float>();
    p.queries = op.queries.as<float>();
    p.head_weights = op.head_weights.as<float>();
    p.cache = op.cache.as<uint8_t>();
    p.selection = op.selection.as<int32_t>();
    if (!is_prefill(extent) || !worth_sharing(std::min(extent.mean_length, longest)))
      return select(p, extent, 0, 1, p.selection);

    int32_t* gathered = reinterpret_cast<int32_t*>(device_.scratch()) + score_words_;
    const size_t run = run_words(extent.rows);
    select(p, extent, rank, ranks_, gathered + rank * run);
    collectives_.all_gather(gathered, run * sizeof(int32_t));
    device_.context().launch(collect_, extent.rows, CollectSelectionsParams::kThreads, 0,
                             CollectSelectionsParams{p.rows, gathered, p.selection, run, ranks_, p.top_k});
  }

 private:
  size_t prefill_score_words() const {
    return std::clamp(device_.target().l2_bytes, kLeastScoreBytes, kMostScoreBytes) / sizeof(uint32_t);
  }

  bool worth_sharing(int keys) const { return ranks_ > 1 && keys > int64_t{kKeysWorthSharing} * base_.top_k; }

  // One rank's selections, in whole units of 16 bytes.
  size_t run_words(int rows) const { return (static_cast<size_t>(divide_up(rows, ranks_)) * base_.top_k + 3) / 4 * 4; }

  // Rows `first`, `first + stride` and so on, into consecutive rows of `selection`.
  void select(SelectParams p, const Extent& extent, int first, int stride, int32_t* selection) const {
    const int longest = std::min(extent.longest, context_), rows = divide_up(extent.rows - first, stride);
    p.row_stride = stride;
    p.warps_share_row = !is_prefill(extent);
    p.scratch = reinterpret_cast<uint32_t*>(device_.scratch());
    p.stride = stride_for(longest);
    const size_t words = is_prefill(extent) ? std::min(score_words_, prefill_score_words()) : score_words_;
    const int most_rows = std::max<size_t>(1, words / SelectParams::row_words(p.stride));
    for (int done = 0, slices = divide_up(rows, most_rows); done < rows; done += p.slice_rows, slices--) {
      p.slice_rows = divide_up(rows - done, slices);
      p.first_row = first + done * stride;
      p.selection = selection + static_cast<size_t>(done) * p.top_k;
      // Decoding rows lead the step. One long one must not give every later slice a grid of idle blocks.
      const int keys = done == 0 || p.warps_share_row ? longest : std::clamp(extent.mean_length, 1, longest);
      device_.context().launch(score_.kernels[0], scoring_grid(p, keys), SelectParams::kScoreThreads, 0, p);
      device_.context().launch(choose_, p.slice_rows, choosing_threads(p, longest), 0, p);
    }
  }

  Grid scoring_grid(const SelectParams& p, int keys) const {
    const int resident = score_.plan.blocks_per_multiprocessor * device_.target().multiprocessors;
    if (p.warps_share_row) {
      const int wanted = std::max(resident / p.slice_rows, kLeastRowBlocks);
      return Grid(p.slice_rows, std::min(wanted, divide_up(keys, SelectParams::kLeastBlockKeys)));
    }
    // Several waves, so that the last one wastes little.
    const int across = divide_up(p.slice_rows, SelectParams::kScoreWarps);
    return Grid(across, std::min(divide_up(8 * resident, across), divide_up(keys, kLeastWarpKeys)));
  }

  // About 16 scores a thread, of the most that a row's last round can read.
  static unsigned choosing_threads(const SelectParams& p, int longest) {
    const int scores = p.by_runs(longest) ? std::max(longest / SelectParams::kRunKeys, 16 * p.top_k) : longest;
    return std::clamp(std::bit_ceil(static_cast<unsigned>(scores / 16)), SelectParams::kLeastTopThreads,
                      SelectParams::kMostTopThreads);
  }

  Device& device_;
  Collectives& collectives_;
  int ranks_, context_;
  KernelChoice score_;
  Function choose_, collect_;
  SelectParams base_{};
  size_t score_words_;
};

}  // namespace

RowKernel<SelectKeys> prepare(Device& device, const SelectKeys& op) {
  require_width("an index key", op.cache.width, kIndexWidth);
  require_width("the rotary part", op.rotation.width, kRotary);
  constexpr int kMostHeads = SelectParams::kMostGroups * kGroupColumns;
  if (op.head_weights.width > kMostHeads) {
    throw std::runtime_error("the indexer has " + std::to_string(op.head_weights.width) +
                             " heads, but the CUDA kernels serve at most " + std::to_string(kMostHeads));
  }
  return Selector(device, op);
}

}  // namespace octavo::cuda
