#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

namespace nybble {

// One thread's view of a job's tasks. It starts on its own run of consecutive tasks, so that it meets
// the same data in job after job, and then helps the others with theirs.
class Tasks {
 public:
  struct alignas(64) Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  Tasks(std::span<Share> shares, int thread) : shares_(shares), thread_(thread), current_(thread) {}

  int thread() const { return thread_; }  // Unique within the job, and below ThreadPool::size.
  std::optional<int64_t> next();

 private:
  std::span<Share> shares_;
  int thread_;
  size_t current_;
  size_t exhausted_ = 0;
};

// Workers start with the first job, and again in a forked child. They spin briefly, then sleep.
class ThreadPool {
 public:
  static constexpr int kLargest = 1024;

  explicit ThreadPool(int size);  // The caller counts as one.
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return size_; }

  // Calls `body(Tasks&)` on some of the threads. It takes tasks until none is left, and must not throw.
  // A caller that finds the workers busy with another's job does all of its own.
  template <class Body>
  void run(int64_t task_count, const Body& body) {
    run_erased(task_count,
               {[](const void* self, Tasks& tasks) { (*static_cast<const Body*>(self))(tasks); }, &body});
  }

  template <class Body>
  void for_each(int64_t task_count, const Body& body) {
    run(task_count, [&](Tasks& tasks) {
      while (const auto task = tasks.next()) body(*task);
    });
  }

 private:
  struct Job {
    void (*call)(const void* body, Tasks& tasks);
    const void* body;
  };
  class Workers;

  void run_erased(int64_t task_count, Job job);
  Workers& workers();

  int size_;
  std::atomic<Workers*> workers_ = nullptr;
};

}  // namespace nybble
