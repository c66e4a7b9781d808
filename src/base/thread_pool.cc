#include "base/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "base/cancel.h"
#include "base/cpu_info.h"
#include "base/fork.h"

namespace nybble {
namespace {

// Bridges the gaps between a model's steps, and between calls made in a loop.
constexpr auto kSpinTime = std::chrono::microseconds(300);

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Yields now and then, in case the thread that it waits for needs this core.
template <class Condition>
bool spin_until(const Condition& holds) {
  std::optional<std::chrono::steady_clock::time_point> deadline;
  for (;;) {
    for (int i = 0; i < 512; ++i) {
      if (holds()) return true;
      relax();
    }
    const auto now = std::chrono::steady_clock::now();
    if (!deadline) deadline = now + kSpinTime;
    if (now > *deadline) return false;
    std::this_thread::yield();
  }
}

}  // namespace

std::optional<int64_t> Tasks::next() {
  // Thread 0 is the caller. It withdraws every task that is left, and throws once the job has ended.
  if (thread_ == 0 && is_cancelled()) {
    for (Share& share : shares_) share.next.store(share.end, std::memory_order_relaxed);
  }
  for (; exhausted_ < shares_.size(); ++exhausted_) {
    Share& share = shares_[current_];
    if (share.next.load(std::memory_order_relaxed) < share.end) {
      const int64_t task = share.next.fetch_add(1, std::memory_order_relaxed);
      if (task < share.end) return task;
    }
    if (++current_ == shares_.size()) current_ = 0;
  }
  return {};
}

// The caller waits only for workers that joined its job, so one that is asleep or has lost its core
// delays nothing.
class ThreadPool::Workers {
 public:
  explicit Workers(int size) : shares_(size) {
    for (int thread = 1; thread < size; ++thread) {
      try {
        threads_.emplace_back([this, thread] { serve(thread); });
      } catch (const std::system_error&) {
        break;  // The threads that did start take over the tasks of the rest.
      }
    }
  }

  ~Workers() {
    announce(kStop);
    for (std::thread& thread : threads_) thread.join();
  }

  bool inherited() const { return generation_ != fork_generation(); }

  bool try_run(int64_t task_count, Job job) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    const int64_t count = std::min<int64_t>(task_count, std::ssize(shares_));
    for (int64_t i = 0; i < count; ++i) {
      shares_[i].next.store(task_count * i / count, std::memory_order_relaxed);
      shares_[i].end = task_count * (i + 1) / count;
    }
    job_ = job;
    callers_core_.store(current_core(), std::memory_order_relaxed);
    active_shares_ = std::span(shares_).first(count);
    announce(++job_count_);
    work(0);
    open_job_.store(kNone);
    while (!spin_until([&] { return joined_.load() == 0; })) std::this_thread::yield();
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  static constexpr int64_t kNone = 0;
  static constexpr int64_t kStop = -1;

  void announce(int64_t job) {
    open_job_.store(job);
    if (sleepers_.load() == 0) return;
    {
      const std::lock_guard lock(mutex_);
      ++alarms_;
    }
    wake_.notify_all();
  }

  void work(int thread) {
    if (thread >= std::ssize(active_shares_)) return;
    Tasks tasks(active_shares_, thread);
    job_.call(job_.body, tasks);
  }

  void serve(int thread) {
    int64_t last = kNone;
    int64_t job = kNone;
    const auto has_news = [&] {
      job = open_job_.load();
      return job != kNone && job != last;
    };
    for (;;) {
      while (!spin_until(has_news)) {
        // Waking too late for a job still starts a new spin, which catches the next one.
        std::unique_lock lock(mutex_);
        ++sleepers_;
        if (!has_news()) wake_.wait(lock, [&, seen = alarms_] { return alarms_ != seen; });
        --sleepers_;
      }
      if (job == kStop) return;
      // The scheduler can take over a second to part two busy threads that start on one core.
      if (const int core = current_core(); core >= 0 && core == callers_core_.load(std::memory_order_relaxed))
        leave_core(core, static_cast<int>(shares_.size()));
      last = job;
      ++joined_;
      if (open_job_.load() == job) work(thread);
      --joined_;
    }
  }

  alignas(64) std::atomic<int64_t> open_job_ = kNone;
  Job job_{};
  std::atomic<int> callers_core_ = -1;
  std::span<Tasks::Share> active_shares_;
  alignas(64) std::atomic<int> joined_ = 0;
  alignas(64) std::atomic<bool> busy_ = false;
  std::atomic<int> sleepers_ = 0;
  int64_t job_count_ = 0;
  int64_t alarms_ = 0;
  int generation_ = fork_generation();
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Tasks::Share> shares_;
  std::vector<std::thread> threads_;
};

ThreadPool::ThreadPool(int size) : size_(std::max(size, 1)) {}

// Workers inherited through fork have no threads to join and may hold their lock: they are abandoned.
ThreadPool::~ThreadPool() {
  const Workers* workers = workers_.load();
  if (workers != nullptr && !workers->inherited()) delete workers;
}

ThreadPool::Workers& ThreadPool::workers() {
  Workers* current = workers_.load();
  if (current != nullptr && !current->inherited()) return *current;
  auto fresh = std::make_unique<Workers>(size_);
  return workers_.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

void ThreadPool::run_erased(int64_t task_count, Job job) {
  if (size_ == 1 || task_count <= 1 || !workers().try_run(task_count, job)) {
    Tasks::Share all{.end = task_count};
    Tasks tasks({&all, 1}, 0);
    job.call(job.body, tasks);
  }
  throw_if_cancelled();
}

}  // namespace nybble
