#pragma once

#include <string>
#include <string_view>

namespace nybble::harness {

// A text file as an editor or PowerShell may have saved it: UTF-8, or UTF-16 after a byte-order mark.
// The result has no such mark, and its lines end in \n.
std::string as_utf8(std::string_view contents);

}  // namespace nybble::harness
