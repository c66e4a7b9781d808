// What the tests need of the operating system.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

namespace nybble {

// Points to the end of at least so many bytes, where an unreadable page starts.
std::shared_ptr<std::byte> end_of_guarded_memory(int64_t bytes);

// Sets an environment variable for as long as it lives.
class Variable {
 public:
  Variable(const char* name, const std::string& value);
  ~Variable();

 private:
  const char* name_;
  std::optional<std::string> old_;
};

class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();

  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }
  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace nybble
