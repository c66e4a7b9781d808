#include "harness/progress.h"

#include <algorithm>
#include <cstdio>
#include <string>

#include "base/console.h"
#include "base/text.h"

namespace nybble::harness {
namespace {

constexpr int64_t kBarWidth = 20;
constexpr std::chrono::seconds kLogInterval(10);

}  // namespace

ProgressLine::ProgressLine(int64_t total) : total_(total), on_terminal_(error_terminal_width() > 0) {}

void ProgressLine::show(int64_t done, std::string_view activity) {
  std::string line = total_ > 0 ? text("{}/{} {}", done, total_, activity) : text("{} {}", done, activity);
  std::ranges::replace_if(line, [](unsigned char byte) { return byte < ' ' || byte >= 0x7F; }, '?');
  std::fflush(stdout);
  if (on_terminal_) {
    if (total_ > 0) {
      const std::string filled(std::min(done, total_) * kBarWidth / total_, '#');
      line = text("[{:<{}}] {}", filled, kBarWidth, line);
    }
    std::fprintf(stderr, "\r%.*s\033[K", error_terminal_width() - 1, line.c_str());
    visible_ = true;
  } else if (const auto now = std::chrono::steady_clock::now(); now - last_logged_ >= kLogInterval) {
    std::fprintf(stderr, "nybble: %s\n", line.c_str());
    last_logged_ = now;
  }
}

void ProgressLine::clear() {
  if (visible_) std::fputs("\r\033[K", stderr);
  visible_ = false;
}

}  // namespace nybble::harness
