#include "decode/scope.h"

#include <algorithm>

#include "decode/instruction.h"

namespace emulator {
namespace {

constexpr Operand block_value(u32 index) { return index * kSlotBytes | kBlockValues; }
constexpr Operand thread_value(u32 index) { return index * kSlotBytes | kThreadValues; }

Operand special_register(Text name) {
  static const struct {
    Text name;
    Operand operand;
  } kSpecials[] = {
      {"%tid", thread_value(kThreadIndex)},
      {"%ctaid", block_value(kBlockIndex)},
      {"%ntid", block_value(kBlockSize)},
      {"%nctaid", block_value(kGridSize)},
      {"%warpid", thread_value(kWarpIndex)},
      {"%smid", block_value(kSmIndex)},
      {"%dynamic_smem_size", block_value(kDynamicSharedBytes)},
      // PTX only promises that these are above every %smid and %warpid.
      {"%nsmid", constant(std::ranges::max(settings().cards, {}, &Card::multiprocessors).multiprocessors)},
      {"%nwarpid", constant(std::ranges::max(settings().cards, {}, &Card::warps_per_sm).warps_per_sm)},
      {"WARP_SZ", constant(kLanes)},
      {"%laneid", lane_constant([](u32 lane) { return lane; })},
      {"%lanemask_eq", lane_constant([](u32 lane) { return 1u << lane; })},
      {"%lanemask_lt", lane_constant([](u32 lane) { return (1u << lane) - 1; })},
      {"%lanemask_le", lane_constant([](u32 lane) { return (2u << lane) - 1; })},
      {"%lanemask_ge", lane_constant([](u32 lane) { return ~0u << lane; })},
      {"%lanemask_gt", lane_constant([](u32 lane) { return ~1u << lane; })},
  };
  const Text stem = name.substr(0, name.find('.'));
  const u32 axis = stem.size() < name.size() ? name.back() - 'x' : 0;
  for (const auto& special : kSpecials)
    if (special.name == stem && axis < 3) return special.operand + axis * kSlotBytes;
  throw Unsupported{};
}

u32 reserve(u32& used, const Declaration& declaration) {
  const u32 offset = round_up(used, declaration.storage.alignment);
  used = offset + declaration.bytes;
  return offset;
}

}  // namespace

Operand Scope::new_register(VirtualRegister kind) {
  draft_.registers.push_back(kind);
  return (draft_.registers.size() - 1) * kVirtualStride;
}

Operand Scope::carry_flag() {
  if (carry_flag_ == kNoOperand) carry_flag_ = new_register({});
  return carry_flag_;
}

Symbol Scope::shared_variable(const Declaration& declaration) {
  if (!declaration.bytes) {
    dynamic_alignment_ = std::max({dynamic_alignment_, declaration.storage.alignment, 16u});
    return {Symbol::kVariable, block_value(kDynamicSharedAddress), Space::kShared};
  }
  const auto [place, is_new] = shared_offsets_.try_emplace(declaration.name.data());
  if (is_new) place->second = reserve(kernel_.static_shared_bytes, declaration);
  return {Symbol::kVariable, kNoOperand, Space::kShared, kSharedReserved + place->second};
}

void Scope::declare(const Declaration& declaration) {
  const Text space = declaration.storage.space;
  if (space == "shared") return bind(declaration.name, shared_variable(declaration));
  // The arguments of calls live in local memory.
  if (space != "reg")
    return bind(declaration.name,
                {Symbol::kVariable, kNoOperand, Space::kLocal, reserve(kernel_.local_bytes, declaration)});
  const VirtualRegister kind{declaration.storage.type.wide(), false, declaration.storage.type.kind == Type::kPredicate};
  const Operand first = new_register(kind);
  if (!declaration.range) return bind(declaration.name, {Symbol::kValue, first});
  draft_.registers.resize(draft_.registers.size() + declaration.range - 1, kind);
  levels_.back().ranges.push_back({declaration.name, declaration.range, first});
}

void Scope::declare_kernel_parameter(const Declaration& declaration) {
  const u32 offset = reserve(kernel_.parameter_bytes, declaration);
  kernel_.parameters.push_back({offset, u32(declaration.bytes)});
  bind(declaration.name, {Symbol::kVariable, kNoOperand, Space::kParameter, offset});
}

Symbol Scope::find(Text name) {
  const Text prefix = name.substr(0, name.find_last_not_of("0123456789") + 1);
  u32 number = 0;
  for (const char digit : name.substr(prefix.size())) number = number * 10 + (digit - '0');
  for (auto level = levels_.rbegin(); level != levels_.rend(); ++level) {
    if (prefix.size() < name.size())
      for (const Range& range : level->ranges)
        if (range.prefix == prefix && number < range.count)
          return {Symbol::kValue, range.first + number * kVirtualStride};
    if (const auto found = level->names.find(name); found != level->names.end()) return found->second;
  }
  const auto found = module_.variables.find(name);
  if (found == module_.variables.end()) return {Symbol::kValue, special_register(name)};
  const Variable& variable = found->second;
  return variable.allocation ? Symbol{Symbol::kVariable, kNoOperand, Space::kGlobal, variable.allocation->address}
                             : shared_variable(variable.declaration);
}

void Scope::finish() {
  kernel_.static_shared_bytes = round_up(kernel_.static_shared_bytes, dynamic_alignment_);
  kernel_.local_bytes = round_up(kernel_.local_bytes, 16);
}

}  // namespace emulator
