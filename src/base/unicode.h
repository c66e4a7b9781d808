#pragma once

#include <string>
#include <string_view>

namespace nybble {

// Valid UTF-8, with '?' for each broken sequence and for each character that `is_unwanted`.
std::string replace_characters(std::string_view utf8, bool (*is_unwanted)(char32_t));
// Without what steers a terminal or reorders its line, since names come from files that anyone may have made.
std::string printable(std::string_view line);
size_t character_count(std::string_view utf8);

// Throws if it is not valid.
std::string from_utf16(std::string_view bytes, bool big_endian);

}  // namespace nybble
