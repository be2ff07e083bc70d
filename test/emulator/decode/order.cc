// Orders basic blocks topologically, with each loop kept together and its header first.
#include <algorithm>

#include "decode/draft.h"

namespace emulator {
namespace {

class Sorter {
 public:
  explicit Sorter(Draft& draft) : draft_(draft), depth_(draft.blocks.size(), 0) {}

  std::vector<u32> sort() {
    visit(0);
    return {reversed_.rbegin(), reversed_.rend()};
  }

 private:
  static constexpr u32 kPlaced = ~0u;

  // A copy, since visiting adds blocks.
  std::vector<u32> successors_of(u32 block) const { return draft_.blocks[block].end.targets; }

  // Bourdoncle's weak topological order: Tarjan's components, each sorted again without its header.
  u32 visit(u32 block) {
    stack_.push_back(block);
    u32 head = depth_[block] = ++visits_;
    bool loops = false;
    for (const u32 next : successors_of(block)) {
      const u32 reached = depth_[next] ? depth_[next] : visit(next);
      if (reached <= head) head = reached, loops = true;
    }
    if (head != depth_[block]) return head;
    depth_[block] = kPlaced;
    for (; stack_.back() != block; stack_.pop_back()) depth_[stack_.back()] = 0;
    stack_.pop_back();
    if (loops) {
      const size_t first = reversed_.size();
      for (const u32 next : successors_of(block))
        if (!depth_[next]) visit(next);
      close_loop(block, first);
    }
    reversed_.push_back(block);
    return head;
  }

  // Lanes that jumped straight back to a loop's header would run ahead of those still in its body. So unless the last
  // block is the only way back, they meet first in a new block at the end. The body is `reversed_` from `first` on.
  void close_loop(u32 header, size_t first) {
    std::vector<u32> body(reversed_.begin() + first, reversed_.end());
    body.push_back(header);
    std::vector<u32*> ways_back;
    for (const u32 block : body)
      for (u32& target : draft_.blocks[block].end.targets)
        if (target == header) ways_back.push_back(&target);
    const std::vector<u32>& from_last = draft_.blocks[body[0]].end.targets;
    const auto stays = [&](u32 target) { return std::ranges::count(body, target) > 0; };
    if (ways_back.size() == 1 && std::ranges::count(from_last, header) && std::ranges::count_if(from_last, stays) == 1)
      return;
    const u32 latch = draft_.blocks.size();
    for (u32* target : ways_back) *target = latch;
    draft_.blocks.push_back({{}, {Terminator::kJump, kNoOperand, {header}, draft_.blocks[header].end.site}});
    depth_.push_back(kPlaced);
    reversed_.insert(reversed_.begin() + first, latch);
  }

  Draft& draft_;
  std::vector<u32> depth_, stack_, reversed_;
  u32 visits_ = 0;
};

// Each way into a bare `ret` gets an exit of its own, so that lanes which leave early do not wait to reconverge.
void split_exits(Draft& draft) {
  const u32 count = draft.blocks.size();
  for (u32 index = 0; index < count; ++index) {
    for (u32 i = 0; i < draft.blocks[index].end.targets.size(); ++i) {
      u32 target = draft.blocks[index].end.targets[i];
      for (u32 hops = 0; hops < 8; ++hops) {
        const DraftBlock& next = draft.blocks[target];
        if (next.ops.empty() && next.end.kind == Terminator::kJump) target = next.end.targets[0];
      }
      Terminator& end = draft.blocks[index].end;
      end.targets[i] = target;
      if (!draft.blocks[target].ops.empty() || draft.blocks[target].end.kind != Terminator::kExit) continue;
      const Terminator exit{Terminator::kExit, kNoOperand, {}, end.site};
      if (end.kind == Terminator::kJump) {
        end = exit;
      } else {
        end.targets[i] = draft.blocks.size();
        draft.blocks.push_back({{}, exit});
      }
    }
  }
}

}  // namespace

void order_blocks(Draft& draft) {
  split_exits(draft);
  // A bare exit goes straight after its branch.
  std::vector<u32> order;
  const auto is_bare_exit = [&](u32 index) {
    return index && draft.blocks[index].ops.empty() && draft.blocks[index].end.kind == Terminator::kExit;
  };
  for (const u32 index : Sorter(draft).sort()) {
    if (is_bare_exit(index)) continue;
    order.push_back(index);
    for (const u32 target : draft.blocks[index].end.targets)
      if (is_bare_exit(target)) order.push_back(target);
  }
  std::vector<u32> position(draft.blocks.size());
  std::vector<DraftBlock> sorted;
  for (const u32 index : order) {
    position[index] = sorted.size();
    sorted.push_back(std::move(draft.blocks[index]));
  }
  for (DraftBlock& block : sorted)
    for (u32& target : block.end.targets) target = position[target];
  draft.blocks = std::move(sorted);
}

}  // namespace emulator
