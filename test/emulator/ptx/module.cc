#include "ptx/module.h"

#include <algorithm>

namespace emulator {
namespace {

std::vector<Declaration> parse_parameters(Lexer& lexer) {
  std::vector<Declaration> parameters;
  if (!lexer.take("(")) return parameters;
  while (!lexer.take(")")) {
    parameters.push_back(parse_declarator(lexer, parse_storage(lexer)));
    lexer.take(",");
  }
  return parameters;
}

u32 parse_volume(Lexer& lexer) {
  u32 volume = lexer.integer();
  while (lexer.take(",")) volume *= lexer.integer();
  return volume;
}

}  // namespace

Module::Module(Text ptx, int device) : text(ptx) {
  Lexer lexer(text.c_str(), text.c_str());
  if (lexer.peek() != ".version") lexer.reject(".version");
  while (!lexer.at_end()) {
    const Text word = lexer.peek();
    if (word == ".version" || word == ".target" || word == ".address_size") {
      lexer.skip_line();
    } else if (word == ".visible" || word == ".extern" || word == ".weak" || word == ".common") {
      lexer.next();
    } else if (word == ".entry" || word == ".func") {
      parse_function(lexer, lexer.next() == ".entry");
    } else if (word == ".global" || word == ".const" || word == ".shared") {
      parse_variable(lexer, device);
    } else if (lexer.take(".file")) {
      const u64 index = lexer.integer();
      if (index >= files.size()) files.resize(index + 1);
      files[index] = lexer.peek().substr(1, lexer.peek().size() - 2);
      lexer.skip_line();
    } else if (lexer.take(".section")) {
      lexer.next();
      lexer.skip_braces();
    } else if (word == ".pragma" || word == ".alias") {
      lexer.skip_past(";");
    } else {
      lexer.reject("a directive");
    }
  }
}

Module::~Module() {
  for (auto& [name, variable] : variables)
    if (variable.allocation) release(*variable.allocation);
}

void Module::parse_function(Lexer& lexer, bool is_kernel) {
  Function function;
  function.is_kernel = is_kernel;
  function.results = parse_parameters(lexer);
  function.name = lexer.next();
  function.parameters = parse_parameters(lexer);
  while (lexer.peek() != "{") {
    const Text word = lexer.next();
    if (word == ";") return void(functions.try_emplace(function.name, function));
    if (word == ".maxntid") function.max_threads = parse_volume(lexer);
    if (word == ".reqntid") function.required_threads = parse_volume(lexer);
    if (word == ".pragma") lexer.skip_past(";");
  }
  function.body = lexer.peek().data();
  lexer.skip_braces();
  functions[function.name] = function;
}

u64 Module::parse_initial_value(Lexer& lexer, Type type) const {
  if (lexer.at_number() || lexer.peek() == "-") {
    const Number number = parse_number(lexer);
    if (!lexer.take("(")) return literal_bits(number, type);
    // 0xFF00(pointer) is one byte of a pointer.
    const u64 pointer = parse_initial_value(lexer, {Type::kUnsigned, 64});
    lexer.expect(")");
    return (pointer & number.bits) >> __builtin_ctzll(number.bits);
  }
  const bool generic = lexer.take("generic") && lexer.take("(");
  const auto found = variables.find(lexer.peek());
  if (found == variables.end() || !found->second.allocation) lexer.reject("a number or a variable");
  lexer.next();
  if (generic) lexer.expect(")");
  return found->second.allocation->address + (lexer.take("+") ? lexer.integer() : 0);
}

void Module::parse_variable(Lexer& lexer, int device) {
  const Declaration declaration = parse_declarator(lexer, parse_storage(lexer));
  const Type type = declaration.storage.type;
  std::string initial;
  for (bool more = lexer.take("="); more && lexer.peek() != ";";) {
    if (lexer.take("{") || lexer.take("}") || lexer.take(",")) continue;
    const u64 value = parse_initial_value(lexer, type);
    initial.append(reinterpret_cast<const char*>(&value), type.bytes());
  }
  lexer.expect(";");
  Variable& variable = variables[declaration.name] = {declaration};
  if (declaration.storage.space == "shared") return;
  variable.allocation = &allocate_device(std::max<u64>({declaration.bytes, initial.size(), 1}), device);
  memcpy(variable.allocation->data, initial.data(), initial.size());
  mark_written(*variable.allocation, 0, variable.allocation->bytes);
}

}  // namespace emulator
