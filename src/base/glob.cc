#include "base/glob.h"

#include <regex>

namespace nybble {
namespace {

// Each returns the length of the pattern's first element if that matches the character, and else 0.
using ElementMatcher = size_t (*)(std::string_view pattern, unsigned char character);

size_t match_plain_element(std::string_view pattern, unsigned char character) {
  return pattern[0] == '?' || static_cast<unsigned char>(pattern[0]) == character ? 1 : 0;
}

bool is_in_class(std::string_view name, unsigned char character) {
  const std::regex_traits<char> traits;
  return traits.isctype(static_cast<char>(character), traits.lookup_classname(name.begin(), name.end()));
}

size_t match_shell_element(std::string_view pattern, unsigned char character) {
  size_t at = 0;
  auto take = [&]() -> unsigned char {
    if (pattern[at] == '\\' && at + 1 < pattern.size()) ++at;
    return pattern[at++];
  };
  if (pattern[0] == '\\') return take() == character ? at : 0;
  if (pattern[0] != '[') return match_plain_element(pattern, character);
  const bool is_negated = pattern.starts_with("[!") || pattern.starts_with("[^");
  const size_t first = at = is_negated ? 2 : 1;
  bool is_member = false;
  while (at < pattern.size() && (at == first || pattern[at] != ']')) {
    if (const size_t end = pattern.find(":]", at + 2);
        pattern.substr(at).starts_with("[:") && end != std::string_view::npos) {
      is_member |= is_in_class(pattern.substr(at + 2, end - at - 2), character);
      at = end + 2;
      continue;
    }
    const unsigned char low = take();
    const bool is_range = at + 1 < pattern.size() && pattern[at] == '-' && pattern[at + 1] != ']';
    at += is_range ? 1 : 0;
    const unsigned char high = is_range ? take() : low;
    is_member |= low <= character && character <= high;
  }
  if (at == pattern.size()) return match_plain_element(pattern, character);  // It is never closed.
  return is_member != is_negated ? at + 1 : 0;
}

bool matches_with(ElementMatcher match, std::string_view pattern, std::string_view name) {
  size_t at = 0;
  size_t after_star = 0;
  size_t star_end = 0;  // Of the text that the latest star stands for.
  for (size_t i = 0; i < name.size();) {
    if (at < pattern.size() && pattern[at] == '*') {
      after_star = ++at;
      star_end = i;
    } else if (const size_t length = at < pattern.size() ? match(pattern.substr(at), name[i]) : 0) {
      at += length;
      ++i;
    } else if (after_star > 0) {
      at = after_star;
      i = ++star_end;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', at) == std::string_view::npos;
}

}  // namespace

bool matches_glob(std::string_view glob, std::string_view name) {
  return matches_with(match_plain_element, glob, name);
}

bool matches_shell_pattern(std::string_view pattern, std::string_view name) {
  return matches_with(match_shell_element, pattern, name);
}

}  // namespace nybble
