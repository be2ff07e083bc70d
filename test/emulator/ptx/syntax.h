// PTX's types, declarations and instructions, as written.
#pragma once

#include <vector>

#include "ptx/lexer.h"

namespace emulator {

struct Type {
  enum Kind : u8 { kNone, kBits, kUnsigned, kSigned, kFloat, kBfloat, kTf32, kE4m3, kE5m2, kPredicate } kind = kNone;
  u8 bits = 0;   // of one element
  u8 count = 1;  // 2 for the packed types

  u32 bytes() const { return bits * count / 8; }
  bool wide() const { return bits == 64; }
  bool is_signed() const { return kind == kSigned; }
  bool is_integer() const { return kind == kBits || kind == kUnsigned || kind == kSigned; }
  bool is_half() const { return (kind == kFloat || kind == kBfloat) && bits == 16; }
};

// `name` has no leading dot. Gives kNone for anything but a type.
Type type_named(Text name);

// A literal's bits as a value of `type`.
u64 literal_bits(Number number, Type type);

// What precedes the names in `.shared .align 16 .b8 tile[64]` or `.reg .b32 %r<9>`.
struct Storage {
  Text space;
  Type type;
  u32 alignment = 0;
  u32 vector = 1;
};

struct Declaration {
  Storage storage;
  Text name;
  u64 bytes = 0;  // 0 for an array of no stated size
  u32 range = 0;  // the N of %r<N>
};

Storage parse_storage(Lexer& lexer);
Declaration parse_declarator(Lexer& lexer, const Storage& storage);

struct Argument {
  enum Kind : u8 { kName, kNumber, kAddress, kList } kind = kName;
  bool negated = false;
  Text name;         // an address may have none
  Text second_name;  // after `|`
  Number number;     // or the offset from a name
  std::vector<Argument> items;
};

struct Statement {
  Text guard;
  bool guard_negated = false;
  Text opcode;  // with its modifiers
  std::vector<Argument> arguments;
};

// Reads what follows the opcode, up to and with the semicolon.
void parse_arguments(Lexer& lexer, std::vector<Argument>& arguments);

}  // namespace emulator
