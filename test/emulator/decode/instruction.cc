#include "decode/instruction.h"

#include "decode/scope.h"
#include "isa/isa.h"

namespace emulator {
namespace {

Site with_costs(Site site, Text opcode) {
  const Text name = opcode.substr(0, opcode.find('.'));
  const auto is = [&](auto... names) { return ((name == names) || ...); };
  const auto has = [&](auto... modifiers) { return ((opcode.find(modifiers) != Text::npos) || ...); };
  site.unit = is("mov", "cvta") || opcode.starts_with("ld.param")           ? Unit::kMove
              : is("div", "rem", "sqrt", "rcp") && !has(".approx", ".full") ? Unit::kDivision
              : is("shfl", "movmatrix", "match")                            ? Unit::kShuffle
              : is("redux")                                                 ? Unit::kRedux
              : is("mma")                                                   ? Unit::kMma
              : is("nanosleep")                                             ? Unit::kSleep
                                                                            : Unit::kPlain;
  site.bypasses_l1 = has(".cg", ".cv");
  site.system_scope = has(".sys");
  site.releases = !is("fence") && has(".release", ".acq_rel");
  site.acquires_atomically = is("atom") && has(".acquire", ".acq_rel");
  site.acquires = has(".acquire", ".acq_rel");
  site.non_coherent = has(".nc");
  return site;
}

}  // namespace

Words::Words(std::initializer_list<u32> words) {
  for (const u32 word : words) add(word);
}

void Words::add(u32 word) {
  if (count == std::size(items)) throw Unsupported{};
  items[count++] = word;
}

Instruction::Instruction(const Statement& statement, Scope& scope, Draft& draft, std::vector<DraftOp>& ops, Site site)
    : statement_(statement),
      scope_(scope),
      draft_(draft),
      ops_(ops),
      site_(with_costs(site, statement.opcode)),
      first_op_(ops.size()) {
  Text rest = statement.opcode;
  name = rest.substr(0, rest.find('.'));
  for (rest.remove_prefix(name.size()); !rest.empty();) {
    if (modifier_count_ == std::size(modifiers_)) throw Unsupported{};
    const Text modifier = modifiers_[modifier_count_++] = rest.substr(1, rest.find('.', 1) - 1);
    rest.remove_prefix(modifier.size() + 1);
  }
  type = take_type();
  if (!statement.guard.empty()) guard_ = scope.find(statement.guard).operand;
}

int Instruction::take_one_of(const char* modifiers) {
  int position = 0;
  for (const char* at = modifiers; *at; ++position) {
    const char* end = strchrnul(at, ' ');
    for (u32 i = 0; i < modifier_count_; ++i) {
      if (modifiers_[i] != Text(at, end - at)) continue;
      modifiers_[i] = {};
      return position;
    }
    at = *end ? end + 1 : end;
  }
  return -1;
}

bool Instruction::take(const char* modifier) { return take_one_of(modifier) >= 0; }

int Instruction::need_one_of(const char* modifiers) {
  const int position = take_one_of(modifiers);
  if (position < 0) throw Unsupported{};
  return position;
}

void Instruction::ignore(const char* modifiers) {
  while (take(modifiers)) continue;
}

void Instruction::ignore_starting(const char* prefix) {
  for (u32 i = 0; i < modifier_count_; ++i)
    if (modifiers_[i].starts_with(prefix)) modifiers_[i] = {};
}

Type Instruction::take_type() {
  for (u32 i = 0; i < modifier_count_; ++i) {
    const Type found = type_named(modifiers_[i]);
    if (!found.kind) continue;
    modifiers_[i] = {};
    return found;
  }
  return {};
}

Space Instruction::take_space() {
  constexpr Space kSpaces[] = {Space::kGeneric, Space::kGlobal,    Space::kGlobal,    Space::kShared,   Space::kShared,
                               Space::kLocal,   Space::kParameter, Space::kParameter, Space::kParameter};
  return kSpaces[1 + take_one_of("global const shared shared::cta local param param::entry param::func")];
}

const Argument& Instruction::argument(u32 index) const {
  if (index >= argument_count()) throw Unsupported{};
  return statement_.arguments[index];
}

u32 Instruction::length(u32 index) const {
  return argument(index).kind == Argument::kList ? argument(index).items.size() : 1;
}

const Argument& Instruction::item(u32 index, u32 position) const {
  if (position >= length(index)) throw Unsupported{};
  return argument(index).kind == Argument::kList ? argument(index).items[position] : argument(index);
}

Operand Instruction::source(const Argument& argument, Type as) {
  if (argument.kind == Argument::kNumber) return constant(literal_bits(argument.number, as));
  if (argument.kind == Argument::kList && argument.items.size() == 1) return source(argument.items[0], as);
  if (argument.kind != Argument::kName) throw Unsupported{};
  const Symbol symbol = scope_.find(argument.name);
  if (symbol.operand == kNoOperand) return constant(symbol.address + argument.number.bits);
  if (argument.negated) return emit_negation(*this, symbol.operand);
  if (argument.number.bits) return emit_offset(*this, symbol.operand, argument.number.bits);
  return symbol.operand;
}

Operand Instruction::extended(u32 index, Type as) {
  if (as.bits >= 32) return source(index, as);
  if (argument(index).kind == Argument::kNumber) {
    const u32 spare = 32 - as.bits, raised = u32(literal(index)) << spare;
    return constant(as.is_signed() ? u32(i32(raised) >> spare) : raised >> spare);
  }
  const Operand whole = temporary();
  emit_field(*this, whole, source(index, as), 0, as);
  return whole;
}

Operand Instruction::result(const Argument& argument, Type as) {
  if (argument.kind == Argument::kList && argument.items.size() == 1) return result(argument.items[0], as);
  if (argument.kind != Argument::kName) throw Unsupported{};
  if (argument.name == "_") return as.kind == Type::kPredicate ? temporary_predicate() : temporary(as.wide());
  const Operand operand = scope_.find(argument.name).operand;
  if (!is_register(operand)) throw Unsupported{};
  const bool wide = draft_.registers[operand / kVirtualStride].wide;
  if (wide == as.wide()) return operand;
  if (!wide) throw Unsupported{};
  widenings_.push_back({operand, temporary(), as.is_signed()});
  return widenings_.back().from;
}

Operand Instruction::second_result() {
  const Text second = argument(0).second_name;
  return second.empty() || second == "_" ? kNoOperand : scope_.find(second).operand;
}

u64 Instruction::literal(u32 index) const {
  if (argument(index).kind != Argument::kNumber) throw Unsupported{};
  return argument(index).number.bits;
}

Address Instruction::address(u32 index, Space space) {
  const Argument& written = argument(index);
  if (written.kind != Argument::kAddress) throw Unsupported{};
  const i64 offset = written.number.bits;
  if (written.name.empty()) return {space, constant(offset), 0, false};
  const Symbol symbol = scope_.find(written.name);
  if (symbol.kind == Symbol::kVariable) space = symbol.space;
  if (symbol.operand == kNoOperand) {
    if (space == Space::kGlobal) return {space, constant(symbol.address + offset), 0, false};
    return {space, constant(0), i32(symbol.address + offset), true};
  }
  if (offset != i32(offset)) return {space, emit_offset(*this, symbol.operand, offset), 0, false};
  return {space, symbol.operand, i32(offset), false};
}

Operand Instruction::temporary(bool wide) { return scope_.new_register({wide, true}); }

Operand Instruction::temporary_predicate() { return scope_.new_register({false, true, true}); }

Operand Instruction::carry_flag() { return scope_.carry_flag(); }

u32 Instruction::parameter_bytes() const { return scope_.parameter_bytes(); }

void Instruction::emit(Handler run, const Words& results, const Words& sources, const Words& immediates) {
  DraftOp op;
  if (!run || results.count + sources.count + immediates.count > std::size(op.words)) throw Unsupported{};
  op.run = run;
  for (const Words* words : {&results, &sources, &immediates})
    for (u32 i = 0; i < words->count; ++i) op.words[op.count++] = words->items[i];
  op.results = results.count;
  op.sources = sources.count;
  op.guard = guard_;
  op.guard_negated = statement_.guard_negated;
  op.site = site_;
  op.site.instructions = op.site.issues = ops_.size() == first_op_;
  op.site.results = op.results, op.site.sources = op.sources;
  ops_.push_back(op);
}

void Instruction::emit_copy(Operand to, Operand from, bool wide) {
  // A value that was computed only to be copied is computed in place.
  if (ops_.size() > first_op_ && ops_.back().results == 1 && ops_.back().words[0] == from) {
    const VirtualRegister& held = draft_.registers[from / kVirtualStride];
    if (held.temporary && held.wide == wide) return void(ops_.back().words[0] = to);
  }
  emit(copy_handler(wide), {to}, {from});
  ops_.back().is_copy = true;
}

void Instruction::finish() {
  for (u32 i = 0; i < modifier_count_; ++i)
    if (!modifiers_[i].empty()) throw Unsupported{};
  for (const Widening& widening : widenings_) emit_widening(*this, widening.to, widening.from, widening.is_signed);
  guard_ = kNoOperand;
  if (polls) emit_poll(*this);
}

}  // namespace emulator
