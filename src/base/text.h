#pragma once

#include <format>
#include <string>
#include <string_view>
#include <vector>

namespace nybble {

std::string format_erased(std::string_view pattern, std::format_args arguments);

// std::format, with the formatting code compiled once instead of in every file that calls it.
template <class... Args>
std::string text(std::format_string<const Args&...> pattern, const Args&... arguments) {
  return format_erased(pattern.get(), std::make_format_args(arguments...));
}

std::string join(const std::vector<std::string>& parts, std::string_view separator);

}  // namespace nybble
