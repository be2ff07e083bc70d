#include "ptx/lexer.h"

#include <cstdlib>

namespace emulator {
namespace {

bool in_word(char c) {
  return u8((c | 32) - 'a') < 26 || u8(c - '0') < 10 || c == '_' || c == '.' || c == '%' || c == '$';
}

const char* skip_comment(const char* at) {
  if (at[1] == '/') return strchrnul(at, '\n');
  const char* end = strstr(at + 2, "*/");
  return end ? end + 2 : at + strlen(at);
}

bool at_comment(const char* at) { return at[0] == '/' && (at[1] == '/' || at[1] == '*'); }

const char* skip_string(const char* at) {
  at = strchrnul(at + 1, '"');
  return *at ? at + 1 : at;
}

}  // namespace

void Lexer::advance() {
  while (u8(*at_ - 1) < ' ' || at_comment(at_)) at_ = *at_ == '/' ? skip_comment(at_) : at_ + 1;
  const char* start = at_;
  if (*at_ == '"') {
    at_ = skip_string(at_);
  } else if (in_word(*at_)) {
    while (in_word(*at_) || (at_[0] == ':' && at_[1] == ':')) at_ += *at_ == ':' ? 2 : 1;
  } else if (*at_) {
    ++at_;
  }
  token_ = Text(start, at_ - start);
}

Text Lexer::next() {
  if (at_end()) reject("more text");
  const Text token = token_;
  advance();
  return token;
}

bool Lexer::take(Text token) {
  if (token_ != token) return false;
  advance();
  return true;
}

void Lexer::expect(Text token) {
  if (!take(token)) reject(std::string(token).c_str());
}

i64 Lexer::integer() { return parse_number(*this).bits; }

void Lexer::skip_line() {
  at_ = strchrnul(token_.data(), '\n');
  advance();
}

void Lexer::skip_past(Text token) {
  while (next() != token) continue;
}

void Lexer::skip_braces() {
  if (token_ != "{") reject("{");
  for (int depth = 1; depth;) {
    at_ += strcspn(at_, "{}/\"");
    if (!*at_) reject("a matching }");
    depth += (*at_ == '{') - (*at_ == '}');
    at_ = at_comment(at_) ? skip_comment(at_) : *at_ == '"' ? skip_string(at_) : at_ + 1;
  }
  advance();
}

u32 Lexer::line() const {
  u32 line = 1;
  for (const char* at = text_; at < token_.data(); ++at) line += *at == '\n';
  return line;
}

void Lexer::reject(const char* expected) const {
  raise(Status::kInvalidPtx, "PTX line %u: expected %s, not \"%s\"", line(), expected, std::string(token_).c_str());
}

Number parse_number(Lexer& lexer) {
  if (lexer.take("(")) {
    const Number inner = parse_number(lexer);
    lexer.expect(")");
    return inner;
  }
  if (lexer.take("-")) {
    Number number = parse_number(lexer);
    number.bits = number.kind == Number::kInteger ? -number.bits
                                                  : number.bits ^ u64(1) << (number.kind == Number::kFloat ? 31 : 63);
    return number;
  }
  if (!lexer.at_number()) lexer.reject("a number");
  const Text word = lexer.next();
  const char base = word.size() > 2 && word[0] == '0' ? word[1] | 32 : 0;
  if (base == 'f') return {Number::kFloat, strtoull(word.data() + 2, nullptr, 16)};
  if (base == 'd') return {Number::kDouble, strtoull(word.data() + 2, nullptr, 16)};
  if (base == 'b') return {Number::kInteger, strtoull(word.data() + 2, nullptr, 2)};
  if (word.find('.') == Text::npos) return {Number::kInteger, strtoull(word.data(), nullptr, 0)};
  // An exponent's sign splits the word.
  if ((word.back() | 32) == 'e') lexer.next(), lexer.next();
  return {Number::kDouble, bits_as<u64>(strtod(word.data(), nullptr))};
}

}  // namespace emulator
