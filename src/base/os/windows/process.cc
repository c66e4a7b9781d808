#include "base/process.h"

#include <cstdlib>

#include "base/error.h"
#include "base/fork.h"
#include "base/os/windows/handle.h"
#include "base/own_folder.h"
#include "base/shared_library.h"

// It needs windows.h.
#include <tlhelp32.h>

namespace nybble {
namespace {

// As the C runtime splits a command line: backslashes are special only before a quote.
std::string quoted_word(const std::string& word) {
  std::string result = "\"";
  size_t backslashes = 0;
  for (const char character : word) {
    if (character == '"') result.append(backslashes + 1, '\\');
    backslashes = character == '\\' ? backslashes + 1 : 0;
    result += character;
  }
  return result.append(backslashes, '\\') + '"';
}

}  // namespace

HMODULE os::own_module() {
  HMODULE module = nullptr;
  ::GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                       reinterpret_cast<const wchar_t*>(&own_module), &module);
  return module;
}

std::wstring os::file_of(HMODULE module) {
  return filled_text([&](wchar_t* to, DWORD size) { return ::GetModuleFileNameW(module, to, size); });
}

HANDLE os::start_child(const wchar_t* program, std::wstring command_line) {
  static const HANDLE job = [] {
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits{{.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE}};
    const HANDLE made = ::CreateJobObjectW(nullptr, nullptr);
    ::SetInformationJobObject(made, JobObjectExtendedLimitInformation, &limits, sizeof limits);
    return made;
  }();
  STARTUPINFOW startup{sizeof startup};
  PROCESS_INFORMATION child;
  if (!::CreateProcessW(program, command_line.data(), nullptr, nullptr, TRUE, 0, nullptr, nullptr, &startup,
                        &child))
    return nullptr;
  ::AssignProcessToJobObject(job, child.hProcess);
  ::CloseHandle(child.hThread);
  return child.hProcess;
}

// Windows cannot, so this one waits and leaves Ctrl-C to the other.
void replace_process(const std::vector<std::string>& words) {
  std::string line;
  for (const std::string& word : words) line += quoted_word(word) + ' ';
  const os::Handle child(os::start_child(nullptr, std::filesystem::path(line).native()));
  if (!child.is_valid()) fail(ErrorKind::Io, "cannot run {}: {}", words[0], os::last_error().message());
  ::SetConsoleCtrlHandler(nullptr, TRUE);
  ::WaitForSingleObject(child, INFINITE);
  DWORD status = 1;
  ::GetExitCodeProcess(child, &status);
  std::exit(static_cast<int>(status));
}

std::string python_program() { return "python"; }

std::optional<std::filesystem::path> path_variable(const char* name) {
  const wchar_t* value = ::_wgetenv(std::filesystem::path(name).c_str());
  return value != nullptr && *value != L'\0' ? std::optional<std::filesystem::path>(value) : std::nullopt;
}

// A process's threads are listed from the oldest.
bool is_main_thread() {
  static const DWORD main_thread = [] {
    const os::Handle threads(::CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0));
    THREADENTRY32 thread{sizeof thread};
    for (BOOL found = ::Thread32First(threads, &thread); found; found = ::Thread32Next(threads, &thread)) {
      if (thread.th32OwnerProcessID == ::GetCurrentProcessId()) return thread.th32ThreadID;
    }
    return ::GetCurrentThreadId();
  }();
  return ::GetCurrentThreadId() == main_thread;
}

// A DLL's exit handlers run after all other threads have been killed.
void before_threads_end(void (*last_words)()) {
  if (os::own_module() == ::GetModuleHandleW(nullptr)) std::atexit(last_words);
}

int fork_generation() { return 0; }

std::filesystem::path own_folder() {
  return std::filesystem::path(os::file_of(os::own_module())).parent_path();
}

std::string shared_library_name(const std::string& stem) { return stem + ".dll"; }

std::vector<std::filesystem::path> vulkan_loader_names() { return {"vulkan-1.dll"}; }

// The working folder is not searched. This module is pinned too, since a device that it opens stays open.
void* find_library_symbol(const std::filesystem::path& library, const char* symbol) {
  os::own_module();
  const std::filesystem::path name = library.has_parent_path() ? absolute(library) : library;
  const HMODULE module = ::LoadLibraryExW(name.c_str(), nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  return module == nullptr ? nullptr : reinterpret_cast<void*>(::GetProcAddress(module, symbol));
}

}  // namespace nybble
