#include "harness/encoding.h"

#include <cstdint>

namespace nybble::harness {
namespace {

void append_utf8(std::string& decoded, uint32_t point) {
  const int more = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  decoded += static_cast<char>((more == 0 ? 0 : 0xFF80 >> more) | point >> (6 * more));
  for (int i = more; i-- > 0;) decoded += static_cast<char>(0x80 | (point >> (6 * i) & 0x3F));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  auto unit = [&](size_t at) -> uint32_t {
    if (at + 2 > bytes.size()) return 0;
    return static_cast<uint8_t>(bytes[at + !big_endian]) << 8 | static_cast<uint8_t>(bytes[at + big_endian]);
  };
  std::string decoded;
  for (size_t at = 0; at < bytes.size(); at += 2) {
    uint32_t point = unit(at);
    if ((point & 0xFC00) == 0xD800 && (unit(at + 2) & 0xFC00) == 0xDC00)
      point = 0x10000 + ((point & 0x3FF) << 10 | (unit(at += 2) & 0x3FF));
    append_utf8(decoded, point);
  }
  return decoded;
}

}  // namespace

std::string as_utf8(std::string_view contents) {
  const bool big_endian = contents.starts_with("\xFE\xFF");
  const std::string decoded =
      big_endian || contents.starts_with("\xFF\xFE")
          ? from_utf16(contents.substr(2), big_endian)
          : std::string(contents.substr(contents.starts_with("\xEF\xBB\xBF") ? 3 : 0));
  std::string lines;
  for (size_t i = 0; i < decoded.size(); ++i) {
    if (decoded.compare(i, 2, "\r\n") != 0) lines += decoded[i] == '\r' ? '\n' : decoded[i];
  }
  return lines;
}

}  // namespace nybble::harness
