// One PTX instruction, as the decoders in isa/ see it: they take its modifiers and operands, and emit operations.
#pragma once

#include <initializer_list>

#include "decode/draft.h"
#include "machine/access.h"
#include "ptx/syntax.h"

namespace emulator {

class Scope;

// Thrown on any form that the emulator does not know.
struct Unsupported {};

constexpr Type kU32{Type::kUnsigned, 32}, kU64{Type::kUnsigned, 64}, kF32{Type::kFloat, 32};
constexpr Type kPredicate{Type::kPredicate, 1};

struct Address {
  Space space;
  Operand base;
  i32 displacement;
  bool is_fixed;  // the displacement is all of it
};

// A short list of operands or immediates.
struct Words {
  u32 items[16];
  u32 count = 0;

  Words() = default;
  Words(std::initializer_list<u32> words);
  void add(u32 word);
  u32 operator[](u32 index) const { return items[index]; }
};

class Instruction {
 public:
  Instruction(const Statement& statement, Scope& scope, Draft& draft, std::vector<DraftOp>& ops, Site site);

  Text name;
  Type type;           // the first of its types
  bool polls = false;  // it reads what other threads may be about to write

  bool take(const char* modifier);
  // The position of the modifier that is there among these, which spaces divide; -1 if none is.
  int take_one_of(const char* modifiers);
  int need_one_of(const char* modifiers);
  void ignore(const char* modifiers);
  void ignore_starting(const char* prefix);
  Type take_type();
  Space take_space();

  u32 argument_count() const { return statement_.arguments.size(); }
  const Argument& argument(u32 index) const;
  // A list's length and items. Any other argument is a list of itself.
  u32 length(u32 index) const;
  const Argument& item(u32 index, u32 position) const;

  Operand source(const Argument& argument, Type as);
  Operand source(u32 index, Type as) { return source(argument(index), as); }
  Operand source(u32 index) { return source(index, type); }
  // A source with a narrow integer extended to 32 bits.
  Operand extended(u32 index, Type as);
  Operand extended(u32 index) { return extended(index, type); }
  // A value of a narrow type is extended to fill a 64-bit register when the instruction ends.
  Operand result(const Argument& argument, Type as);
  Operand result(u32 index, Type as) { return result(argument(index), as); }
  Operand result() { return result(0, type); }
  // What follows `|` in the first argument, or kNoOperand.
  Operand second_result();
  u64 literal(u32 index) const;
  Address address(u32 index, Space space);
  Operand temporary(bool wide = false);
  Operand temporary_predicate();
  bool is_predicate(Operand operand) const {
    return is_register(operand) && draft_.registers[operand / kVirtualStride].predicate;
  }
  Operand carry_flag();
  u32 parameter_bytes() const;

  void emit(Handler run, const Words& results, const Words& sources, const Words& immediates = {});
  void emit_copy(Operand to, Operand from, bool wide);
  void finish();

 private:
  const Statement& statement_;
  Scope& scope_;
  Draft& draft_;
  std::vector<DraftOp>& ops_;
  const Site site_;
  const size_t first_op_;
  Operand guard_ = kNoOperand;
  Text modifiers_[12];
  u32 modifier_count_ = 0;
  struct Widening {
    Operand to, from;
    bool is_signed;
  };
  std::vector<Widening> widenings_;
};

}  // namespace emulator
