#include "api/worker.h"

#include "base/fork.h"

namespace nybble::api {

void Worker::Thread::work() {
  for (std::unique_lock lock(mutex);; lock.lock()) {
    changed.wait(lock, [&] { return stopping || !jobs.empty(); });
    if (jobs.empty()) return;
    const Job job = std::move(jobs.front());
    jobs.pop_front();
    lock.unlock();
    job(stopping);
  }
}

void Worker::forget_inherited_thread() {
  if (thread_ && thread_->fork_generation != fork_generation()) std::ignore = thread_.release();
}

Worker::~Worker() {
  forget_inherited_thread();
  if (!thread_) return;
  if (const std::scoped_lock lock(thread_->mutex); true) thread_->stopping = true;
  thread_->changed.notify_one();
  thread_->thread.join();
}

void Worker::add(Job job) {
  const std::scoped_lock lock(mutex_);
  forget_inherited_thread();
  if (!thread_) {
    auto started = std::make_unique<Thread>(fork_generation());
    started->thread = std::thread(&Thread::work, started.get());
    thread_ = std::move(started);
  }
  const std::scoped_lock jobs_lock(thread_->mutex);
  thread_->jobs.push_back(std::move(job));
  thread_->changed.notify_one();
}

}  // namespace nybble::api
