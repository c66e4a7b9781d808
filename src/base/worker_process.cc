#include "base/worker_process.h"

#include <array>
#include <cstdlib>
#include <utility>

namespace nybble {

LineChannel::LineChannel(os::Connection connection, void (*on_closed)())
    : connection_(connection), reader_([this, on_closed] {
        read_lines();
        on_closed();
      }) {}

LineChannel::~LineChannel() {
  reader_.join();
  os::close_connection(connection_);
}

void LineChannel::read_lines() {
  std::array<char, 4096> buffer{};
  std::string line;
  for (size_t count = 1; count > 0; has_news_.notify_all()) {
    count = os::read_some(connection_, buffer);
    const std::scoped_lock lock(mutex_);
    for (const char character : std::span(buffer).first(count))
      character == '\n' ? lines_.push_back(std::exchange(line, {})) : line.push_back(character);
    is_open_ = count > 0;
  }
}

void LineChannel::send(const std::string& line) const { os::write_all(connection_, line + '\n'); }

std::optional<std::string> LineChannel::receive(std::optional<double> seconds) {
  constexpr std::chrono::duration<double> kShortWait(0.1);
  std::unique_lock lock(mutex_);
  // Counting short waits, unlike reading a clock, leaves out the time for which a job was suspended.
  for (double waited = 0;
       !has_news_.wait_for(lock, kShortWait, [&] { return !lines_.empty() || !is_open_; });) {
    waited += kShortWait.count();
    if (seconds && waited >= *seconds) break;
  }
  if (lines_.empty()) return {};
  std::string line = std::move(lines_.front());
  lines_.pop_front();
  return line;
}

bool LineChannel::is_open() const {
  const std::scoped_lock lock(mutex_);
  return is_open_;
}

WorkerProcess::WorkerProcess() : worker_(os::start_worker()), channel_(worker_.connection) {}

std::string WorkerProcess::stop() {
  return std::exchange(is_stopped_, true) ? "" : os::stop_worker(worker_.process);
}

void serve_if_worker(const std::function<void(LineChannel&)>& work) noexcept {
  const std::optional<os::Connection> connection = os::connection_to_parent();
  if (!connection) return;
  LineChannel channel(*connection, [] { std::_Exit(0); });
  work(channel);
  std::_Exit(0);
}

}  // namespace nybble
