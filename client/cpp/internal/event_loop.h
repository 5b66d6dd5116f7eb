// A thread that runs completion queue callbacks and timers, one at a time.

#ifndef GEMMD_CLIENT_CPP_INTERNAL_EVENT_LOOP_H_
#define GEMMD_CLIENT_CPP_INTERNAL_EVENT_LOOP_H_

#include <functional>
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "common/base/clock.h"
#include "common/rpc/completion_queue_loop.h"
#include "grpcpp/alarm.h"
#include "grpcpp/completion_queue.h"

namespace gemmd::client {

// Thread-safe. The thread starts with the first task: all threads that wait in
// gRPC share one epoll set, so an idle one would add a handoff to each event.
class EventLoop {
 public:
  using Task = std::function<void()>;

  // No operation may be pending on queue(). Pending tasks are discarded.
  ~EventLoop();

  // Every tag on this queue must be a CompletionTag.
  grpc::CompletionQueue* queue() { return &queue_; }

  // Returns a heap-allocated CompletionTag for one operation, which deletes
  // itself and runs `callback(bool ok)`.
  template <typename Callback>
  static void* MakeTag(Callback callback) {
    auto* tag = new CompletionTag;
    return tag->SetCallback([tag, callback = std::move(callback)](bool ok) {
      delete tag;
      callback(ok);
    });
  }

  // Both run `task` on the loop's thread, never inline. It cannot be cancelled.
  void PostAt(TimePoint due_time, Task task);
  void Post(Task task) { PostAt(TimePoint::Min(), std::move(task)); }

  bool IsLoopThread() const;

 private:
  void RunLoop();
  std::vector<Task> TakeDueTasks();
  TimePoint UpdateWakeupTime();

  grpc::CompletionQueue queue_;
  absl::Mutex mutex_;
  std::multimap<TimePoint, Task> tasks_ ABSL_GUARDED_BY(mutex_);
  // The deadline of the thread's current wait, or Min() while it is running.
  TimePoint wakeup_time_ ABSL_GUARDED_BY(mutex_) = TimePoint::Min();
  // Interrupts the wait for a task that is due before wakeup_time_.
  grpc::Alarm alarm_ ABSL_GUARDED_BY(mutex_);
  CompletionTag alarm_tag_;
  bool is_alarm_pending_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace gemmd::client

#endif  // GEMMD_CLIENT_CPP_INTERNAL_EVENT_LOOP_H_
