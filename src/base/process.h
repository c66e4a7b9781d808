#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace nybble {

// Hands the process to a program that is looked up on the PATH. It returns only by throwing.
[[noreturn]] void replace_process(const std::vector<std::string>& words);
std::string python_program();

// Nothing if the environment variable is unset or empty.
std::optional<std::filesystem::path> path_variable(const char* name);

bool is_main_thread();
// Runs `last_words` as the process exits, unless the system will have ended its other threads by then.
void before_threads_end(void (*last_words)());

}  // namespace nybble
