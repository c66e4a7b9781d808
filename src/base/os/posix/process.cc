#include "base/process.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "base/files.h"

namespace nybble {

void replace_process(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  ::execvp(pointers[0], pointers.data());
  fail_on_file("run", words[0], errno);
}

std::string python_program() { return "python3"; }

std::optional<std::filesystem::path> path_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? std::optional<std::filesystem::path>(value) : std::nullopt;
}

void before_threads_end(void (*last_words)()) { std::atexit(last_words); }

}  // namespace nybble
