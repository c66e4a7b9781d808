// A second run of this program, for work that may crash or hang.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "base/os/worker.h"

namespace nybble {

// One end of a connection that carries lines of text. It can be destroyed only after the other end.
class LineChannel {
 public:
  // `on_closed` is called on another thread.
  explicit LineChannel(os::Connection connection, void (*on_closed)() = [] {});
  ~LineChannel();

  void send(const std::string& line) const;  // It is lost if the other end has gone.
  // Gives nothing once the other end has gone, or has been silent for `seconds`.
  std::optional<std::string> receive(std::optional<double> seconds = {});
  bool is_open() const;

 private:
  void read_lines();

  os::Connection connection_;
  mutable std::mutex mutex_;
  std::condition_variable has_news_;
  std::deque<std::string> lines_;
  bool is_open_ = true;
  std::thread reader_;
};

class WorkerProcess {
 public:
  // The worker gets the same arguments, and must come to `serve_if_worker` without a side effect.
  WorkerProcess();
  ~WorkerProcess() { stop(); }

  LineChannel& channel() { return channel_; }
  // Kills it if it still runs. Says how it ended, as in "signal 11 (Segmentation fault)".
  std::string stop();

 private:
  os::Worker worker_;
  bool is_stopped_ = false;
  LineChannel channel_;
};

// In a worker this calls `work` and ends the process, sooner if the parent ends. Elsewhere it does nothing.
void serve_if_worker(const std::function<void(LineChannel&)>& work) noexcept;

}  // namespace nybble
