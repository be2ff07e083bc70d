// PTX text as tokens: words (names, opcodes with their modifiers, directives, numbers), strings and punctuation.
#pragma once

#include <string_view>

#include "machine/basics.h"

namespace emulator {

using Text = std::string_view;

class Lexer {
 public:
  // The text ends with a zero byte.
  Lexer(const char* text, const char* at) : text_(text), at_(at) { advance(); }

  Text peek() const { return token_; }
  bool at_end() const { return token_.empty(); }
  Text next();
  bool take(Text token);
  void expect(Text token);
  bool at_number() const { return !at_end() && token_[0] >= '0' && token_[0] <= '9'; }
  i64 integer();
  void skip_line();
  void skip_past(Text token);
  void skip_braces();
  u32 line() const;
  [[noreturn]] void reject(const char* expected) const;

 private:
  void advance();

  const char* text_;
  const char* at_;
  Text token_;
};

// A literal: an integer, or a float's bits (0f..., 0d..., or decimal, which is a double).
struct Number {
  enum Kind : u8 { kInteger, kFloat, kDouble } kind = kInteger;
  u64 bits = 0;
};

Number parse_number(Lexer& lexer);

}  // namespace emulator
