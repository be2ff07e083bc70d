#include "machine/kernel.h"

#include <map>

namespace emulator {
namespace {

// Untouched pages cost nothing. The driver's lock covers every writer.
constexpr u32 kConstantSlots = 1 << 19;
alignas(64) u32 constants[kConstantSlots][kLanes];
u32 constants_used = 0;

Operand add_slot(auto of_lane) {
  if (constants_used == kConstantSlots) raise(Status::kOutOfMemory, "too many distinct constants in the kernels");
  for (u32 lane = 0; lane < kLanes; ++lane) constants[constants_used][lane] = of_lane(lane);
  return constants_used++ * kSlotBytes | kConstants;
}

}  // namespace

Operand constant(u64 value) {
  static auto& known = *new std::map<u64, Operand>;
  Operand& operand = known[value];
  if (!operand) {
    operand = add_slot([=](u32) { return u32(value); });
    add_slot([=](u32) { return u32(value >> 32); });
  }
  return operand;
}

Operand lane_constant(u32 (*of_lane)(u32)) { return add_slot(of_lane); }

u8* constant_area() { return reinterpret_cast<u8*>(constants); }

std::string Kernel::describe(const Op* op) const {
  const auto name_of = [&](SourceLine at) {
    return at.file && at.file < files.size() ? format("%s:%u", files[at.file].c_str(), at.line)
                                             : format("PTX line %u", at.line);
  };
  const Site& at = site(op);
  const bool inlined = at.inner.file != at.outer.file || at.inner.line != at.outer.line;
  return inlined ? name_of(at.inner) + " (inlined at " + name_of(at.outer) + ")" : name_of(at.inner);
}

}  // namespace emulator
