#include "base/console.h"

#include <csignal>
#include <cstdlib>

#include "base/os/signals.h"
#include "base/os/windows/handle.h"

namespace nybble {
namespace {

UINT earlier_code_page = 0;
void (*termination_handler)(int) = nullptr;

// The console outlives the program.
void restore_code_page() {
  if (earlier_code_page != 0) ::SetConsoleOutputCP(earlier_code_page);
}

// On a thread of its own. When the window closes, returning would end the process before it has cleaned up.
BOOL WINAPI on_console_event(DWORD event) {
  termination_handler(SIGINT);
  if (event != CTRL_C_EVENT && event != CTRL_BREAK_EVENT) ::Sleep(INFINITE);
  return TRUE;
}

}  // namespace

int error_terminal_width() {
  const HANDLE console = ::GetStdHandle(STD_ERROR_HANDLE);
  DWORD mode = 0;
  CONSOLE_SCREEN_BUFFER_INFO screen;
  const bool redraws = ::GetConsoleMode(console, &mode) &&
                       ::SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING) &&
                       ::GetConsoleScreenBufferInfo(console, &screen);
  return redraws ? screen.srWindow.Right - screen.srWindow.Left + 1 : 0;
}

void use_utf8_console() {
  earlier_code_page = ::GetConsoleOutputCP();
  ::SetConsoleOutputCP(CP_UTF8);
  std::atexit(restore_code_page);
}

void os::on_termination(void (*handler)(int)) {
  termination_handler = handler;
  ::SetConsoleCtrlHandler(on_console_event, TRUE);
}

void os::die_of(int) {
  restore_code_page();
  ::TerminateProcess(::GetCurrentProcess(), STATUS_CONTROL_C_EXIT);
}

}  // namespace nybble
