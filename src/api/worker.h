#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

namespace nybble::api {

// Runs jobs in order on a thread that starts with the first, and again in a forked child.
class Worker {
 public:
  // It must not throw, and should end soon once `stopping` is set.
  using Job = std::function<void(const std::atomic<bool>& stopping)>;

  ~Worker();  // Sets `stopping`, and lets every job end.

  void add(Job job);

 private:
  struct Thread {
    int fork_generation;
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<Job> jobs;
    std::atomic<bool> stopping = false;
    std::thread thread;

    void work();
  };

  void forget_inherited_thread();

  std::mutex mutex_;
  std::unique_ptr<Thread> thread_;
};

}  // namespace nybble::api
