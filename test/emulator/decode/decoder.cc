// Reads a kernel's body into basic blocks. Calls are inlined, so a kernel has one frame and no recursion.
#include "decode/decoder.h"

#include <deque>

#include "decode/instruction.h"
#include "decode/scope.h"
#include "isa/isa.h"

namespace emulator {
namespace {

constexpr u32 kMaxCallDepth = 32;
constexpr u32 kUnplaced = ~0u;

// Labels belong to their braces, and may be used before they are seen.
struct LabelScope {
  LabelScope* outer;
  std::unordered_map<Text, u32> blocks;
  std::unordered_map<Text, std::vector<Text>> tables;
};

class Decoder {
 public:
  Decoder(const Module& module, Kernel& kernel) : module_(module), kernel_(kernel), scope_(module, kernel, draft_) {}

  void decode(const Function& entry) {
    scope_.open();
    for (const Declaration& parameter : entry.parameters) scope_.declare_kernel_parameter(parameter);
    current_ = new_block();
    read_body(entry, new_block(), 0);
    scope_.finish();
    resolve_labels();
    order_blocks(draft_);
    forward_copies(draft_);
    kernel_.slots = assign_slots(draft_);
    assemble(draft_, kernel_);
  }

 private:
  struct LabelUse {
    u32 block, target;
    Text name;
    const LabelScope* scope;
  };

  u32 new_block() {
    draft_.blocks.emplace_back();
    return draft_.blocks.size() - 1;
  }

  void end_block(Terminator::Kind kind, Operand selector, std::vector<u32> targets, u32 following) {
    draft_.blocks[current_].end = {kind, selector, std::move(targets), site_};
    current_ = following;
  }

  void go_on_to(u32 block) { end_block(Terminator::kJump, kNoOperand, {block}, block); }

  void read_body(const Function& function, u32 return_block, u32 depth) {
    Lexer lexer(module_.text.c_str(), function.body);
    LabelScope* labels = nullptr;
    Statement statement;
    do {
      if (lexer.take("{")) {
        scope_.open();
        labels = &label_scopes_.emplace_back(LabelScope{labels, {}, {}});
      } else if (lexer.take("}")) {
        scope_.close();
        labels = labels->outer;
      } else if (lexer.peek().starts_with('.')) {
        read_directive(lexer);
      } else if (!lexer.take(";")) {
        const bool guarded = lexer.take("@");
        statement.guard_negated = guarded && lexer.take("!");
        statement.guard = guarded ? lexer.next() : Text();
        statement.opcode = lexer.next();
        if (lexer.take(":")) {
          read_label(lexer, statement.opcode, *labels);
          continue;
        }
        if (module_.files.empty()) site_.inner = site_.outer = {0, line_of(statement.opcode.data())};
        parse_arguments(lexer, statement.arguments);
        read_statement(statement, labels, return_block, depth);
      }
    } while (labels);
    go_on_to(return_block);
  }

  u32 line_of(const char* at) {
    if (!counted_to_ || at < counted_to_) counted_to_ = module_.text.c_str(), line_ = 1;
    for (; counted_to_ < at; ++counted_to_) line_ += *counted_to_ == '\n';
    return line_;
  }

  void read_label(Lexer& lexer, Text name, LabelScope& labels) {
    if (lexer.take(".branchtargets")) {
      do labels.tables[name].push_back(lexer.next());
      while (lexer.take(","));
    } else if (lexer.take(".callprototype") || lexer.take(".calltargets")) {
      lexer.skip_past(";");
    } else {
      go_on_to(labels.blocks[name] = new_block());
    }
  }

  void read_directive(Lexer& lexer) {
    if (lexer.take(".loc")) return read_location(lexer);
    if (lexer.take(".pragma")) return lexer.skip_past(";");
    const Storage storage = parse_storage(lexer);
    do scope_.declare(parse_declarator(lexer, storage));
    while (lexer.take(","));
    lexer.expect(";");
  }

  void read_location(Lexer& lexer) {
    const auto read_place = [&](SourceLine& place) {
      place.file = lexer.integer();
      place.line = lexer.integer();
      return u64(place.file) << 48 | u64(place.line) << 16 | u16(lexer.integer());
    };
    const u64 key = read_place(site_.inner);
    site_.outer = site_.inner;
    if (lexer.take(",")) {
      lexer.skip_past("inlined_at");
      const auto caller = outermost_.find(read_place(site_.outer));
      if (caller != outermost_.end()) site_.outer = caller->second;
    }
    outermost_[key] = site_.outer;
  }

  void read_statement(Statement& statement, const LabelScope* labels, u32 return_block, u32 depth) {
    const Text name = statement.opcode.substr(0, statement.opcode.find('.'));
    const bool leaves = name == "bra" || name == "brx" || name == "ret" || name == "exit";
    // A guard on anything that can suspend its lanes becomes a branch around it.
    u32 skip = kUnplaced;
    if (!statement.guard.empty() && (leaves || name == "call" || may_suspend(name))) {
      const u32 body = new_block();
      skip = new_block();
      end_block(Terminator::kBranch, scope_.find(statement.guard).operand,
                statement.guard_negated ? std::vector{skip, body} : std::vector{body, skip}, body);
      statement.guard = {};
    }
    const size_t emitted = draft_.blocks[current_].ops.size();
    try {
      if (leaves)
        read_transfer(name, statement, labels, return_block);
      else if (name == "call")
        read_call(statement, depth);
      else
        read_instruction(statement);
    } catch (const Unsupported&) {
      draft_.blocks[current_].ops.resize(emitted);
      emit_plain(run_unknown, {}, kernel_.unknown.size());
      const char* text = statement.opcode.data();
      kernel_.unknown.emplace_back(text, strcspn(text, ";"));
    }
    if (skip != kUnplaced) go_on_to(skip);
  }

  void read_instruction(const Statement& statement) {
    Instruction instruction(statement, scope_, draft_, draft_.blocks[current_].ops, site_);
    decode_instruction(instruction);
    instruction.finish();
  }

  void emit_plain(Handler run, const Words& immediates, u32 last) {
    DraftOp& op = draft_.blocks[current_].ops.emplace_back();
    op.run = run;
    op.site = site_;
    while (op.count < immediates.count) op.words[op.count] = immediates[op.count], ++op.count;
    op.words[op.count++] = last;
  }

  void read_transfer(Text name, const Statement& statement, const LabelScope* labels, u32 return_block) {
    if (name == "exit") return end_block(Terminator::kExit, kNoOperand, {}, new_block());
    if (name == "ret") return end_block(Terminator::kJump, kNoOperand, {return_block}, new_block());
    if (statement.arguments.size() != (name == "bra" ? 1u : 2u)) throw Unsupported{};
    std::vector<Text> names{statement.arguments.back().name};
    Operand selector = kNoOperand;
    if (name == "brx") {
      const LabelScope* owner = labels;
      while (owner && !owner->tables.contains(names[0])) owner = owner->outer;
      if (!owner) throw Unsupported{};
      names = owner->tables.at(names[0]);
      selector = scope_.find(statement.arguments[0].name).operand;
    }
    for (u32 i = 0; i < names.size(); ++i) label_uses_.push_back({current_, i, names[i], labels});
    end_block(name == "bra" ? Terminator::kJump : Terminator::kTable, selector, std::vector<u32>(names.size()),
              new_block());
  }

  void read_call(const Statement& statement, u32 depth) {
    std::vector<Symbol> results, parameters;
    const Function* callee = nullptr;
    for (const Argument& argument : statement.arguments) {
      for (const Argument& item : argument.items) (callee ? parameters : results).push_back(scope_.find(item.name));
      if (argument.kind == Argument::kList) continue;
      const auto found = module_.functions.find(argument.name);
      if (found == module_.functions.end()) throw Unsupported{};
      callee = &found->second;
    }
    if (!callee || depth == kMaxCallDepth || parameters.size() != callee->parameters.size() ||
        results.size() != callee->results.size())
      throw Unsupported{};
    if (callee->name == "__assertfail") return emit_plain(run_failed_assertion, {}, parameters[0].address);
    if (callee->name == "vprintf") return emit_plain(run_printf, {u32(parameters[0].address)}, parameters[1].address);
    if (!callee->body) throw Unsupported{};
    scope_.open();
    for (u32 i = 0; i < results.size(); ++i) scope_.bind(callee->results[i].name, results[i]);
    for (u32 i = 0; i < parameters.size(); ++i) scope_.bind(callee->parameters[i].name, parameters[i]);
    const Site caller = site_;
    read_body(*callee, new_block(), depth + 1);
    site_ = caller;
    scope_.close();
  }

  void resolve_labels() {
    for (const LabelUse& use : label_uses_) {
      const LabelScope* owner = use.scope;
      while (owner && !owner->blocks.contains(use.name)) owner = owner->outer;
      if (!owner)
        raise(Status::kInvalidPtx, "kernel %s has no label %s", kernel_.name.c_str(), std::string(use.name).c_str());
      draft_.blocks[use.block].end.targets[use.target] = owner->blocks.at(use.name);
    }
  }

  const Module& module_;
  Kernel& kernel_;
  Draft draft_;
  Scope scope_;
  u32 current_ = 0;
  Site site_;
  std::unordered_map<u64, SourceLine> outermost_;
  std::deque<LabelScope> label_scopes_;
  std::vector<LabelUse> label_uses_;
  const char* counted_to_ = nullptr;
  u32 line_ = 1;
};

}  // namespace

Kernel decode_kernel(const Module& module, const Function& entry) {
  Kernel kernel;
  kernel.name = entry.name;
  kernel.files = module.files;
  kernel.max_threads = entry.max_threads;
  kernel.required_threads = entry.required_threads;
  try {
    Decoder(module, kernel).decode(entry);
  } catch (const Unsupported&) {
    raise(Status::kInvalidPtx, "kernel %s is guarded by a predicate that it never declares", kernel.name.c_str());
  }
  return kernel;
}

}  // namespace emulator
