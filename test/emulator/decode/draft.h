// A kernel between decoding and layout: basic blocks of operations on unlimited virtual registers.
#pragma once

#include "machine/kernel.h"

namespace emulator {

// A virtual register's operand is its number times this, plus kSlotBytes for its high words.
constexpr u32 kVirtualStride = 2 * kSlotBytes;
constexpr Operand kNoOperand = ~0u;

inline bool is_register(Operand operand) { return (operand & 3) == kRegisters; }

struct DraftOp {
  Handler run = nullptr;
  u32 words[15] = {};
  u8 results = 0, sources = 0, count = 0;  // words in that order, and in all
  bool is_copy = false;
  bool guard_negated = false;
  Operand guard = kNoOperand;

  Site site;
};

// Ends a basic block, going to `targets[0]`, or to the one that `selector` picks.
struct Terminator {
  enum Kind : u8 { kJump, kBranch, kTable, kExit } kind = kExit;
  Operand selector = kNoOperand;
  std::vector<u32> targets;  // for kBranch: where true, then where false
  Site site;
};

struct DraftBlock {
  std::vector<DraftOp> ops;
  Terminator end;
};

struct VirtualRegister {
  bool wide = false;
  bool temporary = false;  // lives within one instruction
  bool predicate = false;
};

struct Draft {
  std::vector<DraftBlock> blocks;  // the first is the entry
  std::vector<VirtualRegister> registers;
};

// Drops unreachable blocks and sorts the rest as machine/flow.h wants them.
void order_blocks(Draft& draft);

// Removes the copies whose result can be read from their source instead.
void forward_copies(Draft& draft);

// Gives virtual registers their slots, shared where their lives do not overlap, and returns how many there are.
u32 assign_slots(Draft& draft);

void assemble(const Draft& draft, Kernel& kernel);

template <class Visit>
void for_each_source(DraftOp& op, Visit visit) {
  if (op.guard != kNoOperand) visit(op.guard);
  for (u32 i = op.results; i < op.results + op.sources; ++i) visit(op.words[i]);
}

}  // namespace emulator
