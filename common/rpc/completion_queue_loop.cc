#include "common/rpc/completion_queue_loop.h"

#include "common/rpc/adaptive_poller.h"

namespace gemmd {

LoopExitReason RunCompletionQueueLoop(grpc::CompletionQueue& queue,
                                      const CompletionQueueHooks& hooks) {
  AdaptivePoller poller(queue);
  while (const std::optional<TimePoint> deadline = hooks.get_deadline()) {
    const auto [status, tag, ok] = poller.WaitForEvent(*deadline);
    if (status == grpc::CompletionQueue::SHUTDOWN) {
      return LoopExitReason::kQueueShutDown;
    }
    hooks.before_dispatch();
    if (status == grpc::CompletionQueue::GOT_EVENT) {
      static_cast<CompletionTag*>(tag)->RunCallback(ok);
    }
    hooks.after_dispatch();
  }
  return LoopExitReason::kStopped;
}

}  // namespace gemmd
