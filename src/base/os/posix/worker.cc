#include "base/os/worker.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/os/posix/self.h"

extern char** environ;  // NOLINT(readability-redundant-declaration): only Linux's headers have it.

namespace nybble::os {
namespace {

[[noreturn]] void fail_to_start(int code) {
  fail(ErrorKind::Io, "cannot start a worker process: {}", std::strerror(code));
}

}  // namespace

Worker start_worker() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) fail_to_start(errno);
  ::fcntl(ends[0], F_SETFD, FD_CLOEXEC);
  std::vector<std::string> words = own_command_line();
  std::string mark = text("NYBBLE_WORKER={}", ends[1]);
  std::vector<char*> arguments, variables = {mark.data()};
  for (std::string& word : words) arguments.push_back(word.data());
  for (char** variable = environ; *variable != nullptr; ++variable) variables.push_back(*variable);
  arguments.push_back(nullptr);
  variables.push_back(nullptr);
  pid_t id = 0;
  const int code =
      ::posix_spawn(&id, own_program().c_str(), nullptr, nullptr, arguments.data(), variables.data());
  ::close(ends[1]);
  if (code == 0) return {id, {ends[0], ends[0]}};
  ::close(ends[0]);
  fail_to_start(code);
}

std::string stop_worker(intptr_t process) {
  int status = 0;
  ::kill(static_cast<pid_t>(process), SIGKILL);
  ::waitpid(static_cast<pid_t>(process), &status, 0);
  if (WIFSIGNALED(status)) return text("signal {} ({})", WTERMSIG(status), ::strsignal(WTERMSIG(status)));
  return text("exit status {}", WEXITSTATUS(status));
}

std::optional<Connection> connection_to_parent() {
  const char* given = std::getenv("NYBBLE_WORKER");
  if (given == nullptr) return {};
  const int descriptor = std::stoi(given);
  ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  return Connection{descriptor, descriptor};
}

size_t read_some(const Connection& connection, std::span<char> buffer) {
  for (;;) {
    const ssize_t count = ::read(static_cast<int>(connection.in), buffer.data(), buffer.size());
    if (count >= 0 || errno != EINTR) return std::max<ssize_t>(count, 0);
  }
}

void write_all(const Connection& connection, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::send(static_cast<int>(connection.out), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return;
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

void close_connection(const Connection& connection) { ::close(static_cast<int>(connection.in)); }

}  // namespace nybble::os
