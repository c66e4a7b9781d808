#pragma once

#include <optional>
#include <string>

#include "harness/progress.h"

namespace nybble::harness {

// A progress line that starts afresh with each stage of the work.
class StagedProgress {
 public:
  void show(std::string_view stage, int64_t done, int64_t total) {
    if (!line_ || stage != stage_) line_.emplace(total);
    stage_ = stage;
    line_->show(done, stage);
  }
  void clear() { line_.reset(); }

 private:
  std::string stage_;
  std::optional<ProgressLine> line_;
};

}  // namespace nybble::harness
