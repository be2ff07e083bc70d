#include <optional>

#include "decode/draft.h"
#include "isa/branches.h"
#include "machine/flow.h"

namespace emulator {
namespace {

// The header of the innermost loop around a block. Loops lie together, with their headers first.
std::optional<u32> loop_around(const Draft& draft, u32 block) {
  for (u32 later = block; later < draft.blocks.size(); ++later)
    for (const u32 target : draft.blocks[later].end.targets)
      if (target <= block) return target;
  return std::nullopt;
}

}  // namespace

void assemble(const Draft& draft, Kernel& kernel) {
  struct Patch {
    u32 op, word, block;
  };
  std::vector<Patch> patches;
  std::vector<u32> starts;
  const auto words_of = [&](u32 op) { return reinterpret_cast<u32*>(&kernel.code[op]) + 2; };
  const auto append = [&](Handler run, const u32* words, u32 count, Site site) {
    const u32 at = kernel.code.size();
    site.basic_block = starts.size() - 1;
    kernel.code.resize(at + op_length(count));
    kernel.sites.resize(kernel.code.size(), site);
    kernel.code[at].run = run;
    if (count) memcpy(words_of(at), words, count * sizeof(u32));
  };

  for (const DraftBlock& block : draft.blocks) {
    starts.push_back(kernel.code.size());
    const Terminator& end = block.end;
    for (const DraftOp& op : block.ops) {
      const u32 guard[] = {op.guard, op.guard_negated ? kAllLanes : 0, op_length(op.count)};
      Site site = op.site;
      if (op.guard != kNoOperand) {
        append(run_guarded, guard, 3, {site.inner, site.outer, 0, site.instructions, Unit::kGuard, 0, 1});
        site.instructions = 0;
      }
      append(op.run, op.words, op.count, site);
    }
    std::vector<u32> words;
    if (end.selector != kNoOperand) words.push_back(end.selector);
    if (end.kind == Terminator::kTable) words.push_back(end.targets.size());
    for (const u32 target : end.targets) {
      patches.push_back({u32(kernel.code.size()), u32(words.size()), target});
      words.push_back(0);
    }
    constexpr Handler kHandlers[] = {run_jump, run_branch, run_table, exit_lanes};
    Site site = end.site;
    site.instructions = site.issues = end.kind != Terminator::kJump || end.targets[0] != starts.size();
    site.unit = Unit::kBranch, site.sources = end.selector != kNoOperand;
    append(kHandlers[end.kind], words.data(), words.size(), site);
    kernel.successors.push_back(end.targets);
  }
  for (const Patch& patch : patches) words_of(patch.op)[patch.word] = starts[patch.block] - patch.op;
  for (const Site& site : kernel.sites) {
    if (site.unit != Unit::kSleep) continue;
    if (const auto header = loop_around(draft, site.basic_block)) kernel.sites[starts[*header]].heads_spin_loop = true;
  }
}

}  // namespace emulator
