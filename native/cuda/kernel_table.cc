#include "native/cuda/kernel_table.h"

#include <algorithm>

#include "kernels/cuda/attention/params.h"
#include "kernels/cuda/grouped/params.h"
#include "kernels/cuda/matmul/params.h"

namespace octavo::cuda {
namespace {

struct Entry {
  std::string_view operation;
  int up_to;
  std::array<const char*, 2> kernels;
  KernelPlan plan;
  int least_architecture = 80;
};

constexpr int kAny = INT_MAX;
constexpr KernelPlan kGemv{Form::kGemv, kAny}, kGemm{Form::kGemm, kAny};
constexpr KernelPlan kIndexer{.blocks_per_multiprocessor = 3};

constexpr KernelPlan mla(bool fp8, int groups, int stages) {
  return {.shared_bytes = AttendParams::shared_bytes(fp8, groups, stages), .blocks_per_multiprocessor = 2};
}

constexpr KernelPlan gqa(int width, bool bands) {
  return {.shared_bytes = AttendGroupedParams::shared_bytes(width, bands), .blocks_per_multiprocessor = 2};
}

// The first entry that takes the size and the target's architecture is used.
constexpr Entry kTable[] = {
    // By rows.
    {"project", kFewRows, {"project_streamed"}, kGemv},
    {"project", kAny, {"project_tiled"}, kGemm},
    {"feed_forward", kFewRows, {"gate_up_streamed", "down_streamed"}, kGemv},
    {"feed_forward", kAny, {"gate_up_tiled", "down_tiled"}, kGemm},
    {"route", kFewRows, {"route_few"}, {Form::kGemv, kAny, sizeof(float[kFewRows][kFewRows])}},
    {"route", kMostDecodingRows, {"route_batch"}, {Form::kFusedGemm, kAny}},
    {"route", kAny, {"route_logits", "route_choose"}, kGemm},
    // By a block's rows x heads. Size 0 is up to 8 of those, in a grid that gives each block a multiprocessor.
    {"attend", 0, {"attend_1_4"}, mla(false, 1, 4)},
    {"attend", 8, {"attend_1_2"}, mla(false, 1, 2)},
    {"attend", 16, {"attend_2_2"}, mla(false, 2, 2)},
    {"attend", 24, {"attend_3_2"}, mla(false, 3, 2)},
    {"attend fp8", 8, {"attend_fp8_1_4"}, mla(true, 1, 4)},
    {"attend fp8", 16, {"attend_fp8_2_3"}, mla(true, 2, 3)},
    {"attend fp8", 24, {"attend_fp8_3_3"}, mla(true, 3, 3)},
    // By a head's width.
    {"attend_grouped", 64, {"attend_grouped_rows_64"}, gqa(64, false)},
    {"attend_grouped", 128, {"attend_grouped_rows_128"}, gqa(128, false)},
    {"attend_grouped bands", 64, {"attend_grouped_bands_64"}, gqa(64, true)},
    {"attend_grouped bands", 128, {"attend_grouped_bands_128"}, gqa(128, true)},
    // By the indexer's heads.
    {"select_keys", 8, {"score_keys_1"}, kIndexer},
    {"select_keys", 32, {"score_keys_4"}, kIndexer},
    {"select_keys", 64, {"score_keys_8"}, kIndexer},
    {"select_keys fp8", 32, {"score_keys_fp8_4"}, kIndexer},
    {"select_keys fp8", 64, {"score_keys_fp8_8"}, kIndexer},
};

}  // namespace

KernelChoices::KernelChoices(Device& device, std::string_view operation) {
  const Target& target = device.target();
  for (const Entry& entry : kTable) {
    if (entry.operation != operation || entry.least_architecture > target.architecture) continue;
    KernelChoice& choice = choices_.emplace_back(KernelChoice{entry.up_to, {}, entry.plan});
    int& bytes = choice.plan.shared_bytes;
    if (bytes == kAny) bytes = target.block_shared_bytes - entry.plan.static_shared_bytes;
    for (size_t i = 0; i < entry.kernels.size() && entry.kernels[i]; i++) {
      choice.kernels[i] = device.context().function(entry.kernels[i], bytes);
    }
  }
}

const KernelChoice& KernelChoices::operator[](int size) const {
  const auto found = std::ranges::find_if(choices_, [&](const KernelChoice& choice) { return size <= choice.up_to; });
  if (found == choices_.end()) throw std::runtime_error("no kernel serves a size of " + std::to_string(size));
  return *found;
}

}  // namespace octavo::cuda
