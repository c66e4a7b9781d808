// A forked copy of this process, for work that may crash or hang.
#pragma once

#include <functional>
#include <optional>
#include <string>

namespace nybble {

// One end of a connection that carries lines of text.
class LineChannel {
 public:
  explicit LineChannel(int descriptor) : descriptor_(descriptor) {}
  LineChannel(const LineChannel&) = delete;
  LineChannel& operator=(const LineChannel&) = delete;
  ~LineChannel();

  void send(const std::string& line) const;  // It is lost if the other end has gone.
  // Gives nothing once the other end has gone, or has been silent for `seconds`.
  std::optional<std::string> receive(std::optional<double> seconds = {});
  bool is_open() const { return is_open_; }

 private:
  int descriptor_;
  bool is_open_ = true;
  std::string received_;
};

class WorkerProcess {
 public:
  // The caller must not have started threads or a GPU driver: neither survives a fork.
  explicit WorkerProcess(const std::function<void(LineChannel&)>& work);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess() { stop(); }

  LineChannel& channel() { return *channel_; }
  // Kills it if it still runs. Says how it ended, as in "signal 11 (Segmentation fault)".
  std::string stop();

 private:
  int id_ = 0;
  std::optional<LineChannel> channel_;
};

}  // namespace nybble
