#include "base/worker_process.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace nybble {
namespace {

constexpr int kPollMs = 100;

[[noreturn]] void fail_to_start() {
  fail(ErrorKind::Io, "cannot start a worker process: {}", std::strerror(errno));
}

// An exception must end the worker here, not unwind into its copy of the caller.
[[noreturn]] void serve(const std::function<void(LineChannel&)>& work, int descriptor) noexcept {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  LineChannel channel(descriptor);
  work(channel);
  ::_exit(0);
}

}  // namespace

LineChannel::~LineChannel() { ::close(descriptor_); }

void LineChannel::send(const std::string& line) const {
  const std::string message = line + '\n';
  for (size_t sent = 0; sent < message.size();) {
    const ssize_t count = ::send(descriptor_, message.data() + sent, message.size() - sent, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return;
    sent += std::max<ssize_t>(count, 0);
  }
}

std::optional<std::string> LineChannel::receive(std::optional<double> seconds) {
  // Counting short waits, unlike reading a clock, leaves out the time for which a job was suspended.
  for (double waited = 0; received_.find('\n') == std::string::npos;) {
    if (!is_open_ || (seconds && waited >= *seconds)) return {};
    pollfd readable{descriptor_, POLLIN, 0};
    if (::poll(&readable, 1, kPollMs) <= 0) {
      waited += kPollMs / 1000.0;
      continue;
    }
    std::array<char, 4096> buffer{};
    const ssize_t count = ::read(descriptor_, buffer.data(), buffer.size());
    is_open_ = count > 0 || (count < 0 && errno == EINTR);
    received_.append(buffer.data(), std::max<ssize_t>(count, 0));
  }
  std::string line = received_.substr(0, received_.find('\n'));
  received_.erase(0, line.size() + 1);
  return line;
}

WorkerProcess::WorkerProcess(const std::function<void(LineChannel&)>& work) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) fail_to_start();
  channel_.emplace(ends[0]);
  std::fflush(nullptr);  // Or a worker that calls exit would print our buffered output again.
  id_ = ::fork();
  if (id_ == 0) {
    channel_.reset();
    serve(work, ends[1]);
  }
  const LineChannel workers_end(ends[1]);
  if (id_ < 0) fail_to_start();
}

std::string WorkerProcess::stop() {
  if (id_ == 0) return "";
  int status = 0;
  ::kill(id_, SIGKILL);
  ::waitpid(std::exchange(id_, 0), &status, 0);
  if (WIFSIGNALED(status)) return text("signal {} ({})", WTERMSIG(status), ::strsignal(WTERMSIG(status)));
  return text("exit status {}", WEXITSTATUS(status));
}

}  // namespace nybble
