#include "base/os/worker.h"

#include <cstdlib>
#include <sstream>

#include "base/error.h"
#include "base/os/windows/handle.h"

namespace nybble::os {
namespace {

HANDLE as_handle(intptr_t number) { return reinterpret_cast<HANDLE>(number); }
intptr_t as_number(HANDLE handle) { return reinterpret_cast<intptr_t>(handle); }

[[noreturn]] void fail_to_start() {
  fail(ErrorKind::Io, "cannot start a worker process: {}", last_error().message());
}

}  // namespace

Worker start_worker() {
  HANDLE our_in = nullptr, our_out = nullptr, its_in = nullptr, its_out = nullptr;
  if (!::CreatePipe(&our_in, &its_out, nullptr, 0) || !::CreatePipe(&its_in, &our_out, nullptr, 0))
    fail_to_start();
  const Handle handed_in(its_in), handed_out(its_out);
  for (const HANDLE handed : {its_in, its_out})
    ::SetHandleInformation(handed, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
  ::SetEnvironmentVariableA("NYBBLE_WORKER", text("{} {}", as_number(its_in), as_number(its_out)).c_str());
  const HANDLE process = start_child(file_of(nullptr).c_str(), ::GetCommandLineW());
  if (process == nullptr) fail_to_start();
  ::SetEnvironmentVariableA("NYBBLE_WORKER", nullptr);
  return {as_number(process), {as_number(our_in), as_number(our_out)}};
}

std::string stop_worker(intptr_t number) {
  const Handle process(as_handle(number));
  DWORD status = 0;
  ::TerminateProcess(process, 1);
  ::WaitForSingleObject(process, INFINITE);
  ::GetExitCodeProcess(process, &status);
  return status >= 0xC0000000 ? text("exception {:#x}", status) : text("exit status {}", status);
}

std::optional<Connection> connection_to_parent() {
  const char* given = std::getenv("NYBBLE_WORKER");
  if (given == nullptr) return {};
  ::SetErrorMode(SEM_NOGPFAULTERRORBOX);  // A crash must not wait for a click.
  Connection connection{};
  std::istringstream(given) >> connection.in >> connection.out;
  return connection;
}

size_t read_some(const Connection& connection, std::span<char> buffer) {
  DWORD count = 0;
  ::ReadFile(as_handle(connection.in), buffer.data(), static_cast<DWORD>(buffer.size()), &count, nullptr);
  return count;
}

void write_all(const Connection& connection, std::string_view bytes) {
  DWORD count = 0;
  ::WriteFile(as_handle(connection.out), bytes.data(), static_cast<DWORD>(bytes.size()), &count, nullptr);
}

void close_connection(const Connection& connection) {
  for (const intptr_t end : {connection.in, connection.out}) ::CloseHandle(as_handle(end));
}

}  // namespace nybble::os
