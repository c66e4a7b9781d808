#include "base/unicode.h"

#include <utf8.h>

#include <algorithm>

#include "base/error.h"

namespace nybble {
namespace {

std::u32string characters_of(std::string_view utf8) {
  return utf8::utf8to32(utf8::replace_invalid(utf8, U'?'));
}

bool steers_terminal(char32_t code) {
  const bool is_control = code < 0x20 || (code >= 0x7F && code < 0xA0) || code == 0x2028 || code == 0x2029;
  const bool is_bidirectional = code == 0x61C || code == 0x200E || code == 0x200F ||
                                (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x206F);
  return is_control || is_bidirectional;
}

}  // namespace

std::string replace_characters(std::string_view utf8, bool (*is_unwanted)(char32_t)) {
  std::u32string characters = characters_of(utf8);
  std::ranges::replace_if(characters, is_unwanted, U'?');
  return utf8::utf32to8(characters);
}

std::string printable(std::string_view line) { return replace_characters(line, steers_terminal); }

size_t character_count(std::string_view utf8) { return characters_of(utf8).size(); }

std::string from_utf16(std::string_view bytes, bool big_endian) try {
  if (bytes.size() % 2 != 0) throw utf8::not_enough_room();
  std::u16string units(bytes.size() / 2, u'\0');
  for (size_t i = 0; i < units.size(); ++i)
    units[i] = static_cast<uint8_t>(bytes[2 * i + !big_endian]) << 8 |
               static_cast<uint8_t>(bytes[2 * i + big_endian]);
  return utf8::utf16to8(units);
} catch (const utf8::exception&) {
  fail(ErrorKind::InvalidArgument, "it starts as UTF-16, but is damaged or cut short");
}

}  // namespace nybble
