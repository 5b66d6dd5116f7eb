#include "client/cpp/internal/event_loop.h"

#include <utility>

namespace gemmd::client {
namespace {

thread_local const EventLoop* current_loop = nullptr;

}  // namespace

EventLoop::~EventLoop() {
  queue_.Shutdown();
  if (thread_.joinable()) thread_.join();
}

void EventLoop::PostAt(TimePoint due_time, Task task) {
  const absl::MutexLock lock(&mutex_);
  tasks_.emplace(due_time, std::move(task));
  if (!thread_.joinable()) thread_ = std::thread(&EventLoop::RunLoop, this);
  if (due_time >= wakeup_time_ || std::exchange(is_alarm_pending_, true)) {
    return;
  }
  alarm_.Set(&queue_, gpr_inf_past(GPR_CLOCK_MONOTONIC),
             alarm_tag_.SetCallback([this](bool) {
               const absl::MutexLock callback_lock(&mutex_);
               is_alarm_pending_ = false;
             }));
}

bool EventLoop::IsLoopThread() const { return current_loop == this; }

void EventLoop::RunLoop() {
  current_loop = this;
  std::vector<Task> due_tasks;
  const auto run_due_tasks = [&] {
    for (Task& task : due_tasks) std::exchange(task, nullptr)();
  };
  // TakeDueTasks() marks the thread as running before the event's callback, so
  // a task that the callback posts needs no alarm.
  RunCompletionQueueLoop(
      queue_, {.get_deadline = [this] { return UpdateWakeupTime(); },
               .before_dispatch = [&] { due_tasks = TakeDueTasks(); },
               .after_dispatch = run_due_tasks});
}

std::vector<EventLoop::Task> EventLoop::TakeDueTasks() {
  std::vector<Task> due_tasks;
  const absl::MutexLock lock(&mutex_);
  wakeup_time_ = TimePoint::Min();
  const TimePoint now = GetSteadyTime();
  while (!tasks_.empty() && tasks_.begin()->first <= now) {
    due_tasks.push_back(std::move(tasks_.extract(tasks_.begin()).mapped()));
  }
  return due_tasks;
}

TimePoint EventLoop::UpdateWakeupTime() {
  const absl::MutexLock lock(&mutex_);
  wakeup_time_ = tasks_.empty() ? TimePoint::Max() : tasks_.begin()->first;
  return wakeup_time_;
}

}  // namespace gemmd::client
