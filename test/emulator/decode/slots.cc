// PTX names thousands of registers, of which few are alive at once. Packing them keeps a warp in the nearest cache.
#include <algorithm>

#include "decode/draft.h"

namespace emulator {
namespace {

constexpr u32 kNever = ~0u;

// Visits every register operand in order of execution, with its block and a position that grows.
template <class Read, class Write>
void walk(Draft& draft, Read read, Write write) {
  u32 position = 0;
  for (u32 index = 0; index < draft.blocks.size(); ++index) {
    DraftBlock& block = draft.blocks[index];
    const auto read_register = [&](Operand& operand) {
      if (is_register(operand)) read(operand, index, position);
    };
    for (DraftOp& op : block.ops) {
      for_each_source(op, read_register);
      for (u32 i = 0; i < op.results; ++i) write(op.words[i], index, position, op);
      ++position;
    }
    if (block.end.selector != kNoOperand) read_register(block.end.selector);
    ++position;
  }
}

struct Life {
  u32 first = kNever, last = 0;
  std::vector<u32> set_in, needed_by;  // blocks that overwrite it; blocks that read it before that

  void cover(u32 position) { first = std::min(first, position), last = std::max(last, position); }
};

std::vector<Life> find_lives(Draft& draft) {
  std::vector<Life> lives(draft.registers.size());
  const auto is_last = [](const std::vector<u32>& blocks, u32 block) {
    return !blocks.empty() && blocks.back() == block;
  };
  walk(
      draft,
      [&](Operand operand, u32 block, u32 position) {
        Life& life = lives[operand / kVirtualStride];
        life.cover(position);
        if (!is_last(life.set_in, block) && !is_last(life.needed_by, block)) life.needed_by.push_back(block);
      },
      [&](Operand operand, u32 block, u32 position, const DraftOp& op) {
        Life& life = lives[operand / kVirtualStride];
        life.cover(position);
        const bool whole = op.guard == kNoOperand || draft.registers[operand / kVirtualStride].temporary;
        if (whole && !is_last(life.set_in, block)) life.set_in.push_back(block);
      });

  const u32 count = draft.blocks.size();
  std::vector<u32> starts(count + 1, 0), sets(count, kNever), seen(count, kNever);
  std::vector<std::vector<u32>> predecessors(count);
  for (u32 block = 0; block < count; ++block) {
    starts[block + 1] = starts[block] + draft.blocks[block].ops.size() + 1;
    for (const u32 target : draft.blocks[block].end.targets) predecessors[target].push_back(block);
  }
  for (u32 id = 0; id < lives.size(); ++id) {
    Life& life = lives[id];
    for (const u32 block : life.set_in) sets[block] = id;
    for (std::vector<u32>& pending = life.needed_by; !pending.empty();) {
      const u32 block = pending.back();
      pending.pop_back();
      if (seen[block] == id) continue;
      seen[block] = id;
      life.cover(starts[block]);
      for (const u32 before : predecessors[block]) {
        life.cover(starts[before + 1] - 1);
        if (sets[before] != id) pending.push_back(before);
      }
    }
  }
  return lives;
}

}  // namespace

void forward_copies(Draft& draft) {
  struct Facts {
    u32 writes = 0, write_block = kNever, read_block = kNever;
    bool read_first = false;  // in the block that writes it
    Operand replacement = kNoOperand;
  };
  std::vector<Facts> facts(draft.registers.size());
  walk(
      draft, [&](Operand operand, u32 block, u32) { facts[operand / kVirtualStride].read_block = block; },
      [&](Operand operand, u32 block, u32, const DraftOp& op) {
        Facts& known = facts[operand / kVirtualStride];
        if (operand % kVirtualStride == 0) known.writes += op.guard == kNoOperand ? 1 : 2;
        known.read_first |= known.read_block == block;
      });
  const auto replace = [&](Operand& operand, u32, u32) {
    const Operand replacement = facts[operand / kVirtualStride].replacement;
    if (replacement != kNoOperand) operand = replacement + operand % kVirtualStride;
  };
  // A register written once may stand for a fixed value, or for one written once earlier in the same block.
  walk(draft, replace, [&](Operand operand, u32 block, u32, DraftOp& op) {
    Facts& result = facts[operand / kVirtualStride];
    result.write_block = block;
    if (!op.is_copy || result.writes != 1 || result.read_first) return;
    const Operand source = op.words[1];
    if (is_register(source)) {
      const Facts& origin = facts[source / kVirtualStride];
      if (origin.writes != 1 || origin.write_block != block) return;
    }
    result.replacement = source;
    op.run = nullptr;
  });
  for (DraftBlock& block : draft.blocks) std::erase_if(block.ops, [](const DraftOp& op) { return !op.run; });
  walk(draft, replace, [](Operand, u32, u32, const DraftOp&) {});
}

u32 assign_slots(Draft& draft) {
  const std::vector<Life> lives = find_lives(draft);
  // A life's start sorts before any end at the same position, so a result never takes a source's slot.
  std::vector<u64> events;
  for (u64 id = 0; id < lives.size(); ++id) {
    if (lives[id].first == kNever) continue;
    events.push_back(u64(lives[id].first) << 33 | id);
    events.push_back(u64(lives[id].last) << 33 | u64(1) << 32 | id);
  }
  std::sort(events.begin(), events.end());
  // A predicate keeps every lane's bit in lane 0's word, so it must not share a slot with a value that lane 0 still
  // needs on another branch.
  std::vector<u32> slots(lives.size()), free_slots[3];
  u32 used = 0;
  for (const u64 event : events) {
    const u32 id = u32(event);
    const auto [wide, temporary, predicate] = draft.registers[id];
    std::vector<u32>& spare = free_slots[wide ? 0 : predicate ? 1 : 2];
    if (event >> 32 & 1) {
      spare.push_back(slots[id]);
    } else if (spare.empty()) {
      slots[id] = used;
      used += 1 + wide;
    } else {
      slots[id] = spare.back();
      spare.pop_back();
    }
  }
  const auto place = [&](Operand& operand, auto&&...) {
    operand = slots[operand / kVirtualStride] * kSlotBytes + operand % kVirtualStride;
  };
  walk(draft, place, place);
  return used + 1;
}

}  // namespace emulator
