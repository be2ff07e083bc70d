#include "native/cuda/kernel_table.h"

#include <algorithm>

#include "kernels/cuda/attention/params.h"
#include "kernels/cuda/gqa/params.h"
#include "kernels/cuda/matmul/params.h"

namespace octavo::cuda {
namespace {

struct Entry {
  std::string_view operation;
  int up_to;
  std::array<const char*, 2> kernels;
  KernelPlan plan;
  int min_architecture = 80;
};

constexpr int kAny = INT_MAX;
constexpr KernelPlan kGemv{Form::kGemv, kAny}, kGemm{Form::kGemm, kAny};
constexpr KernelPlan kIndexer{.blocks_per_multiprocessor = 3};

constexpr KernelPlan mla(bool fp8, int groups, int stages) {
  return {.shared_bytes = MlaParams::shared_bytes(fp8, groups, stages), .blocks_per_multiprocessor = 2};
}

constexpr KernelPlan gqa(int width, bool bands) {
  return {.shared_bytes = GqaParams::shared_bytes(width, bands), .blocks_per_multiprocessor = 2};
}

// The first entry that takes the size and the target's architecture is used.
constexpr Entry kTable[] = {
    // By rows.
    {"matmul", kMaxGemvRows, {"matmul_gemv"}, kGemv},
    {"matmul", kAny, {"matmul_gemm"}, kGemm},
    {"fused_moe", kMaxGemvRows, {"gate_up_gemv", "down_gemv"}, kGemv},
    {"fused_moe", kAny, {"gate_up_gemm", "down_gemm"}, kGemm},
    {"route", kMaxGemvRows, {"route_gemv"}, {Form::kGemv, kAny, sizeof(float[kMaxRouteWarps][32])}},
    {"route", kMaxDecodingRows, {"route_batch"}, {Form::kFusedGemm, kAny}},
    {"route", kAny, {"route_logits", "route_top_k"}, kGemm},
    // By a block's rows x heads. Size 0 is up to 8 of those, in a grid that gives each block a multiprocessor.
    {"mla_attention", 0, {"mla_attention_1_4"}, mla(false, 1, 4)},
    {"mla_attention", 8, {"mla_attention_1_2"}, mla(false, 1, 2)},
    {"mla_attention", 16, {"mla_attention_2_2"}, mla(false, 2, 2)},
    {"mla_attention", 24, {"mla_attention_3_2"}, mla(false, 3, 2)},
    {"mla_attention fp8", 8, {"mla_attention_fp8_1_4"}, mla(true, 1, 4)},
    {"mla_attention fp8", 16, {"mla_attention_fp8_2_3"}, mla(true, 2, 3)},
    {"mla_attention fp8", 24, {"mla_attention_fp8_3_3"}, mla(true, 3, 3)},
    {"mla_attention nope", 0, {"mla_attention_nope_1_4"}, mla(false, 1, 4)},
    {"mla_attention nope", 8, {"mla_attention_nope_1_2"}, mla(false, 1, 2)},
    {"mla_attention nope", 16, {"mla_attention_nope_2_2"}, mla(false, 2, 2)},
    {"mla_attention nope", 24, {"mla_attention_nope_3_2"}, mla(false, 3, 2)},
    {"mla_attention nope fp8", 8, {"mla_attention_fp8_nope_1_4"}, mla(true, 1, 4)},
    {"mla_attention nope fp8", 16, {"mla_attention_fp8_nope_2_3"}, mla(true, 2, 3)},
    {"mla_attention nope fp8", 24, {"mla_attention_fp8_nope_3_3"}, mla(true, 3, 3)},
    // By a head's width.
    {"gqa_attention", 64, {"gqa_attention_rows_64"}, gqa(64, false)},
    {"gqa_attention", 128, {"gqa_attention_rows_128"}, gqa(128, false)},
    {"gqa_attention bands", 64, {"gqa_attention_bands_64"}, gqa(64, true)},
    {"gqa_attention bands", 128, {"gqa_attention_bands_128"}, gqa(128, true)},
    // By the indexer's heads.
    {"indexer_top_k", 8, {"indexer_scores_1"}, kIndexer},
    {"indexer_top_k", 32, {"indexer_scores_4"}, kIndexer},
    {"indexer_top_k", 64, {"indexer_scores_8"}, kIndexer},
    {"indexer_top_k fp8", 32, {"indexer_scores_fp8_4"}, kIndexer},
    {"indexer_top_k fp8", 64, {"indexer_scores_fp8_8"}, kIndexer},
};

}  // namespace

KernelChoices::KernelChoices(Device& device, std::string_view operation) {
  const Target& target = device.target();
  for (const Entry& entry : kTable) {
    if (entry.operation != operation || entry.min_architecture > target.architecture) continue;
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
