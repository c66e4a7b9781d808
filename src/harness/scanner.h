#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace nybble::harness {

struct Number {
  double real = 0;
  int64_t integer = 0;
  bool is_integer = false;  // Written without a point or an exponent.
};

// Reads a case's text piece by piece, skipping spaces. Copy it to look ahead.
class Scanner {
 public:
  explicit Scanner(std::string_view source) : rest_(source) {}

  bool at_end();
  bool at(std::string_view symbols);
  bool at_word();
  bool accept(std::string_view symbols);
  bool accept_word(std::string_view wanted);
  void expect(std::string_view symbols);

  std::string word();  // Letters, digits, underscores and dots.
  std::string quoted();
  Number number();
  int64_t integer();

  // Calls `read_item` for each of the comma-separated items before `closer`.
  template <class ReadItem>
  void list_until(std::string_view closer, ReadItem read_item) {
    for (bool first = true; !accept(closer); first = false) {
      if (!first && !accept(",")) expected("',' or '" + std::string(closer) + "'");
      read_item();
    }
  }

  [[noreturn]] void expected(const std::string& what);

 private:
  void skip_spaces();

  std::string_view rest_;
};

}  // namespace nybble::harness
