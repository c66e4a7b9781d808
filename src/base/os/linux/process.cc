#include "base/process.h"

#include <unistd.h>

#include <cerrno>

#include "base/files.h"

namespace nybble {

void replace_process(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  ::execvp(pointers[0], pointers.data());
  fail_on_file("run", words[0], errno);
}

}  // namespace nybble
