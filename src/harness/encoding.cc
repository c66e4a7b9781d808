#include "harness/encoding.h"

#include "base/unicode.h"

namespace nybble::harness {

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
