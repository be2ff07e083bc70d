#include "ptx/syntax.h"

namespace emulator {
namespace {

// Inline assembly may hold simple constant expressions.
i64 parse_product(Lexer& lexer) {
  i64 value = lexer.integer();
  while (lexer.take("*")) value *= lexer.integer();
  return value;
}

i64 parse_offset(Lexer& lexer) {
  i64 offset = 0;
  while (lexer.take("+") || lexer.peek() == "-") offset += parse_product(lexer);
  return offset;
}

Argument parse_argument(Lexer& lexer) {
  Argument argument;
  if (lexer.peek() == "{" || lexer.peek() == "(") {
    const Text closer = lexer.next() == "{" ? "}" : ")";
    argument.kind = Argument::kList;
    while (!lexer.take(closer)) {
      argument.items.push_back(parse_argument(lexer));
      lexer.take(",");
    }
  } else if (lexer.take("[")) {
    argument = parse_argument(lexer);
    argument.kind = Argument::kAddress;
    lexer.skip_past("]");
  } else if (lexer.at_number() || lexer.peek() == "-") {
    argument.kind = Argument::kNumber;
    argument.number = parse_number(lexer);
    if (lexer.take("*")) argument.number.bits *= parse_product(lexer);
    argument.number.bits += parse_offset(lexer);
  } else {
    argument.negated = lexer.take("!");
    argument.name = lexer.next();
    if (lexer.take("|")) argument.second_name = lexer.next();
    argument.number.bits = parse_offset(lexer);
  }
  return argument;
}

}  // namespace

Type type_named(Text name) {
  static constexpr struct {
    Text prefix;
    Type::Kind kind;
  } kSized[] = {{"bf", Type::kBfloat}, {"b", Type::kBits},  {"u", Type::kUnsigned},
                {"s", Type::kSigned},  {"f", Type::kFloat}, {"tf", Type::kTf32}};
  if (name == "pred") return {Type::kPredicate, 1};
  const u8 count = name.ends_with("x2") ? 2 : 1;
  if (count == 2) name.remove_suffix(2);
  if (name == "e4m3") return {Type::kE4m3, 8, count};
  if (name == "e5m2") return {Type::kE5m2, 8, count};
  for (const auto& [prefix, kind] : kSized) {
    if (!name.starts_with(prefix)) continue;
    const Text size = name.substr(prefix.size());
    const u8 bits = size == "32" ? 32 : size == "64" ? 64 : size == "16" ? 16 : size == "8" ? 8 : 0;
    if (bits) return {kind, bits, count};
  }
  return {};
}

u64 literal_bits(Number number, Type type) {
  if (type.kind == Type::kPredicate) return number.bits ? ~0u : 0;
  if (type.kind != Type::kFloat || type.bits < 32) return number.bits;
  if (number.kind == Number::kFloat && !type.wide()) return number.bits;
  const double value = number.kind == Number::kDouble  ? bits_as<double>(number.bits)
                       : number.kind == Number::kFloat ? bits_as<float>(u32(number.bits))
                                                       : double(i64(number.bits));
  return type.wide() ? bits_as<u64>(value) : bits_as<u32>(float(value));
}

Storage parse_storage(Lexer& lexer) {
  Storage storage;
  bool pointer = false;
  while (lexer.peek().starts_with('.')) {
    // Directives may be run together, as in `.reg.b32`.
    for (Text rest = lexer.next(); !rest.empty();) {
      const Text word = rest.substr(1, rest.find('.', 1) - 1);
      rest.remove_prefix(word.size() + 1);
      if (const Type type = type_named(word); type.kind) {
        storage.type = type;
      } else if (word == "align") {
        const u32 alignment = lexer.integer();
        if (!pointer) storage.alignment = alignment;
      } else if (word == "v2" || word == "v4") {
        storage.vector = word[1] - '0';
      } else if (storage.space.empty()) {
        storage.space = word;
      } else {
        pointer |= word == "ptr";
      }
    }
  }
  if (!storage.type.kind) lexer.reject("a type");
  if (!storage.alignment) storage.alignment = std::max(1u, storage.type.bytes() * storage.vector);
  return storage;
}

Declaration parse_declarator(Lexer& lexer, const Storage& storage) {
  Declaration declaration{storage, lexer.next(), storage.type.bytes() * storage.vector};
  if (lexer.take("<")) {
    declaration.range = lexer.integer();
    lexer.expect(">");
  }
  while (lexer.take("[")) {
    declaration.bytes *= lexer.at_number() ? lexer.integer() : 0;
    lexer.expect("]");
  }
  return declaration;
}

void parse_arguments(Lexer& lexer, std::vector<Argument>& arguments) {
  arguments.clear();
  if (lexer.take(";")) return;
  do arguments.push_back(parse_argument(lexer));
  while (lexer.take(","));
  lexer.expect(";");
}

}  // namespace emulator
