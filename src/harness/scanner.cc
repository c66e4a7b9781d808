#include "harness/scanner.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"

namespace nybble::harness {
namespace {

constexpr size_t kLongestExcerpt = 24;

bool is_word_character(unsigned char character) {
  return std::isalnum(character) != 0 || character == '_' || character == '.';
}

}  // namespace

void Scanner::skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t"), rest_.size())); }

bool Scanner::at_end() {
  skip_spaces();
  return rest_.empty();
}

bool Scanner::at(std::string_view symbols) { return !at_end() && rest_.starts_with(symbols); }

bool Scanner::at_word() {
  return !at_end() && (std::isalpha(static_cast<unsigned char>(rest_[0])) != 0 || rest_[0] == '_');
}

bool Scanner::accept(std::string_view symbols) {
  if (!at(symbols)) return false;
  rest_.remove_prefix(symbols.size());
  return true;
}

bool Scanner::accept_word(std::string_view wanted) {
  if (!at_word() || Scanner(*this).word() != wanted) return false;
  return accept(wanted);
}

void Scanner::expect(std::string_view symbols) {
  if (!accept(symbols)) expected(text("'{}'", symbols));
}

std::string Scanner::word() {
  if (!at_word()) expected("a name");
  std::string found(rest_.begin(), std::ranges::find_if_not(rest_, is_word_character));
  rest_.remove_prefix(found.size());
  return found;
}

std::string Scanner::quoted() {
  expect("\"");
  const size_t end = rest_.find('"');
  if (end == std::string_view::npos) expected("a closing quote");
  std::string found(rest_.substr(0, end));
  rest_.remove_prefix(end + 1);
  return found;
}

Number Scanner::number() {
  skip_spaces();
  const std::string_view digits = rest_.substr(0, rest_.find(".."));  // Two dots belong to a range.
  Number found;
  const auto as_real = std::from_chars(digits.data(), digits.data() + digits.size(), found.real);
  if (as_real.ec != std::errc()) expected("a number");
  const auto as_integer = std::from_chars(digits.data(), digits.data() + digits.size(), found.integer);
  found.is_integer = as_integer.ec == std::errc() && as_integer.ptr == as_real.ptr;
  rest_.remove_prefix(as_real.ptr - digits.data());
  return found;
}

int64_t Scanner::integer() {
  Scanner start = *this;
  const Number found = number();
  if (!found.is_integer) start.expected("an integer");
  return found.integer;
}

void Scanner::expected(const std::string& what) {
  if (at_end()) fail(ErrorKind::InvalidArgument, "expected {} at the end", what);
  fail(ErrorKind::InvalidArgument, "expected {} at '{}'", what, rest_.substr(0, kLongestExcerpt));
}

}  // namespace nybble::harness
