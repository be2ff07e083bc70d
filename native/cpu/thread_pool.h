#pragma once

#include <algorithm>
#include <thread>
#include <vector>

#include "native/distributed/futex.h"

namespace octavo::cpu {

// The calling thread and `size - 1` others, which spin briefly between jobs and then sleep.
class ThreadPool {
 public:
  explicit ThreadPool(int size);
  ~ThreadPool();

  int size() const { return static_cast<int>(workers_.size()) + 1; }

  // Calls `body(task, thread)` for each task below `tasks`, handed out in order, and waits. `body` must not throw.
  template <typename Body>
  void run(int tasks, const Body& body) {
    dispatch(tasks, &body,
             [](const void* context, int task, int thread) { (*static_cast<const Body*>(context))(task, thread); });
  }

  // The same for each index below `count`, with `grain` consecutive ones to a task.
  template <typename Body>
  void for_each(int count, int grain, const Body& body) {
    run((count + grain - 1) / grain, [&](int task, int thread) {
      for (int index = task * grain; index < std::min(count, (task + 1) * grain); index++) body(index, thread);
    });
  }

 private:
  using Call = void (*)(const void* context, int task, int thread);

  // A word that threads wait on, which is woken only if one of them sleeps.
  struct alignas(128) Signal {
    Word word{0};
    Word sleepers{0};

    void wait_while(int32_t value);
    void notify();
  };

  void dispatch(int tasks, const void* context, Call call);
  void take_tasks(int thread);
  void serve(int thread);

  std::vector<std::thread> workers_;
  const void* context_ = nullptr;
  Call call_ = nullptr;
  int tasks_ = 0;
  std::atomic<bool> stopping_{false};
  Signal job_, unfinished_;
  alignas(128) Word unclaimed_{0};
};

}  // namespace octavo::cpu
