// The tag type and the dispatch loop of every completion queue that a thread of
// the daemon or of the client serves.

#ifndef GEMMD_COMMON_RPC_COMPLETION_QUEUE_LOOP_H_
#define GEMMD_COMMON_RPC_COMPLETION_QUEUE_LOOP_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "common/base/clock.h"
#include "grpcpp/completion_queue.h"

namespace gemmd {

// Holds the callback of one pending gRPC operation, and must outlive that
// operation. Reusable once the callback has started.
class CompletionTag {
 public:
  using Callback = std::function<void(bool ok)>;

  // Returns the tag to pass to gRPC. `callback` runs once, when the operation
  // completes. It may own or destroy this object, or set the next callback.
  void* SetCallback(Callback callback) {
    callback_ = std::move(callback);
    return this;
  }

  void RunCallback(bool ok) { std::exchange(callback_, nullptr)(ok); }

 private:
  Callback callback_;
};

// Customizes RunCompletionQueueLoop(). Every hook runs on the loop's thread.
struct CompletionQueueHooks {
  // Returns the deadline of the next wait, or nullopt to stop the loop.
  std::function<std::optional<TimePoint>()> get_deadline = [] {
    return TimePoint::Max();
  };

  // Run after each wait, before and after the event's callback. Both also run
  // if the wait timed out with no event.
  std::function<void()> before_dispatch = [] {};
  std::function<void()> after_dispatch = [] {};
};

enum class LoopExitReason : uint8_t {
  kStopped,        // get_deadline() returned nullopt.
  kQueueShutDown,  // The queue is shut down and has no more events.
};

// Runs the callbacks of `queue` on the calling thread, and waits for events
// with an AdaptivePoller. Every tag on `queue` must be a CompletionTag. Several
// threads may run this loop on one queue.
LoopExitReason RunCompletionQueueLoop(grpc::CompletionQueue& queue,
                                      const CompletionQueueHooks& hooks);

}  // namespace gemmd

#endif  // GEMMD_COMMON_RPC_COMPLETION_QUEUE_LOOP_H_
