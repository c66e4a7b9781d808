#include "device/tuner.h"

#include <algorithm>
#include <fstream>

#include "base/error.h"
#include "base/files.h"
#include "base/os/files.h"

namespace nybble {

Tuner::Tuner(std::optional<std::filesystem::path> file) : file_(std::move(file)) { read(); }

// Each line has a problem, a tab and a candidate. One that names no present candidate is never used.
void Tuner::read() {
  if (!file_) return;
  std::ifstream stream(os::system_path(*file_));
  for (std::string problem, candidate; std::getline(stream, problem, '\t') && stream >> candidate >> std::ws;)
    choices_[problem] = candidate;
}

size_t Tuner::choose(const std::string& problem, std::span<const std::string> candidates,
                     size_t preferred) const {
  const std::scoped_lock lock(mutex_);
  if (forced_) return *forced_ % candidates.size();
  const auto stored = choices_.find(problem);
  const auto found =
      stored == choices_.end() ? candidates.end() : std::ranges::find(candidates, stored->second);
  return found == candidates.end() ? preferred : found - candidates.begin();
}

void Tuner::force(std::optional<size_t> number) {
  const std::scoped_lock lock(mutex_);
  forced_ = number;
}

std::filesystem::path Tuner::store(const std::map<std::string, std::string>& choices) {
  const std::scoped_lock lock(mutex_);
  if (!file_) fail(ErrorKind::InvalidArgument, "there is no cache folder to keep the choices in");
  read();
  for (const auto& [problem, candidate] : choices) choices_[problem] = candidate;
  std::string lines;
  for (const auto& [problem, candidate] : choices_) lines += text("{}\t{}\n", problem, candidate);
  make_folders(file_->parent_path());
  write_file(*file_, lines);
  return *file_;
}

}  // namespace nybble
