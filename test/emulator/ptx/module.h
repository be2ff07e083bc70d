// A PTX file's top level. Function bodies are only found here, and decoded when first launched.
#pragma once

#include <map>

#include "machine/kernel.h"
#include "machine/memory.h"
#include "ptx/syntax.h"

namespace emulator {

struct Function {
  Text name;
  bool is_kernel = false;
  std::vector<Declaration> results, parameters;
  u32 max_threads = 0, required_threads = 0;
  const char* body = nullptr;  // its opening brace; null if the function is only declared
};

struct Variable {
  Declaration declaration;
  Allocation* allocation = nullptr;  // for .global and .const
};

class Module {
 public:
  Module(Text ptx, int device);
  Module(const Module&) = delete;
  ~Module();

  const std::string text;
  std::map<Text, Function> functions;
  std::map<Text, Variable> variables;
  std::vector<std::string> files;

 private:
  void parse_function(Lexer& lexer, bool is_kernel);
  void parse_variable(Lexer& lexer, int device);
  u64 parse_initial_value(Lexer& lexer, Type type) const;
};

}  // namespace emulator
