#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

namespace nybble::harness {

// Progress on standard error. On a terminal it is one line that redraws itself; elsewhere, a plain
// line every ten seconds.
class ProgressLine {
 public:
  explicit ProgressLine(int64_t total);  // 0 if it is not known.
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { clear(); }

  void show(int64_t done, std::string_view activity);
  void clear();  // Call it before printing anything else.

 private:
  int64_t total_;
  bool on_terminal_;
  bool visible_ = false;
  std::chrono::steady_clock::time_point last_logged_ = std::chrono::steady_clock::now();
};

}  // namespace nybble::harness
