// Chooses among a kernel's candidates: as they were timed on this device, or else as the kernel would.
#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>

namespace nybble {

struct Choice {
  std::string problem;  // Names the kernel and its sizes.
  std::string candidate;
  size_t candidates = 0;
};

// Safe to share between threads.
class Tuner {
 public:
  // Reads the choices that `file` holds, if any.
  explicit Tuner(std::optional<std::filesystem::path> file);

  size_t choose(const std::string& problem, std::span<const std::string> candidates, size_t preferred) const;
  // From now on every problem takes this one of its candidates, counting round and round.
  void force(std::optional<size_t> number);
  // Adds candidates by problem to the file, and returns its path.
  std::filesystem::path store(const std::map<std::string, std::string>& choices);

 private:
  void read();

  std::optional<std::filesystem::path> file_;
  mutable std::mutex mutex_;
  std::map<std::string, std::string> choices_;
  std::optional<size_t> forced_;
};

}  // namespace nybble
