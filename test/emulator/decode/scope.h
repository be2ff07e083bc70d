// What names mean at a point in a kernel, and where its variables lie.
#pragma once

#include <unordered_map>

#include "decode/draft.h"
#include "machine/access.h"
#include "ptx/module.h"

namespace emulator {

struct Symbol {
  enum Kind : u8 { kValue, kVariable } kind;
  Operand operand = kNoOperand;  // a register or a special one; for dynamic shared memory, its address
  Space space = Space::kGlobal;
  u64 address = 0;
};

class Scope {
 public:
  Scope(const Module& module, Kernel& kernel, Draft& draft) : module_(module), kernel_(kernel), draft_(draft) {}

  void open() { levels_.emplace_back(); }
  void close() { levels_.pop_back(); }
  void declare(const Declaration& declaration);
  void declare_kernel_parameter(const Declaration& declaration);
  void bind(Text name, Symbol symbol) { levels_.back().names[name] = symbol; }
  // Throws Unsupported on an unknown name.
  Symbol find(Text name);
  Operand new_register(VirtualRegister kind);
  Operand carry_flag();
  u32 parameter_bytes() const { return kernel_.parameter_bytes; }
  // Settles the sizes, once everything is declared.
  void finish();

 private:
  struct Range {
    Text prefix;
    u32 count;
    Operand first;
  };
  struct Level {
    std::unordered_map<Text, Symbol> names;
    std::vector<Range> ranges;
  };

  Symbol shared_variable(const Declaration& declaration);

  const Module& module_;
  Kernel& kernel_;
  Draft& draft_;
  std::vector<Level> levels_;
  std::unordered_map<const char*, u32> shared_offsets_;  // by where each is declared
  u32 dynamic_alignment_ = 1;
  Operand carry_flag_ = kNoOperand;
};

}  // namespace emulator
