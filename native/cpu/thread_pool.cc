#include "native/cpu/thread_pool.h"

namespace octavo::cpu {

void ThreadPool::Signal::wait_while(int32_t value) {
  if (spin_while(word, value)) return;
  sleepers++;
  while (!sleep_while(word, value, std::chrono::hours(1))) continue;
  sleepers--;
}

void ThreadPool::Signal::notify() {
  if (sleepers > 0) wake_all(word);
}

ThreadPool::ThreadPool(int size) {
  for (int thread = 1; thread < size; thread++) workers_.emplace_back([this, thread] { serve(thread); });
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  job_.word++;
  job_.notify();
  for (std::thread& worker : workers_) worker.join();
}

// Waits for tasks and not for threads, so a worker that is off its core holds nobody up.
void ThreadPool::dispatch(int tasks, const void* context, Call call) {
  if (workers_.empty() || tasks <= 1) {
    for (int task = 0; task < tasks; task++) call(context, task, 0);
    return;
  }
  context_ = context;
  call_ = call;
  tasks_ = tasks;
  unfinished_.word = tasks;
  unclaimed_ = tasks;
  job_.word++;
  job_.notify();
  take_tasks(0);
  for (int32_t left; (left = unfinished_.word) != 0;) unfinished_.wait_while(left);
}

// A claim keeps the job from ending, so its fields are read only after one.
void ThreadPool::take_tasks(int thread) {
  for (int32_t left; unclaimed_ > 0 && (left = unclaimed_--) > 0;) {
    call_(context_, tasks_ - left, thread);
    if (--unfinished_.word == 0) unfinished_.notify();
  }
}

void ThreadPool::serve(int thread) {
  for (int32_t seen = job_.word; !stopping_; seen = job_.word) {
    take_tasks(thread);
    job_.wait_while(seen);
  }
}

}  // namespace octavo::cpu
