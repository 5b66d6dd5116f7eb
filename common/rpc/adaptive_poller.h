// Waits for completion queue events, spinning before it blocks.

#ifndef GEMMD_COMMON_RPC_ADAPTIVE_POLLER_H_
#define GEMMD_COMMON_RPC_ADAPTIVE_POLLER_H_

#include "common/base/clock.h"
#include "grpcpp/completion_queue.h"

namespace gemmd {

// A thread wake-up, on each side, is a fifth of the latency of a small call to
// a local daemon. A thread whose events arrive at short intervals therefore
// spins before it blocks. At most one thread per process spins, and only if the
// process has at least 8 cores. Not thread-safe.
class AdaptivePoller {
 public:
  struct Event {
    grpc::CompletionQueue::NextStatus status = grpc::CompletionQueue::TIMEOUT;
    void* tag = nullptr;
    bool ok = false;
  };

  explicit AdaptivePoller(grpc::CompletionQueue& queue) : queue_(queue) {}

  // Returns the next event, or the status TIMEOUT at `deadline`.
  Event WaitForEvent(TimePoint deadline = TimePoint::Max());

 private:
  Event PollQueue(TimePoint deadline);

  grpc::CompletionQueue& queue_;
  TimePoint last_wait_start_time_;
  int short_interval_count_ = 0;  // Consecutive; saturates at kSpinThreshold.
};

}  // namespace gemmd

#endif  // GEMMD_COMMON_RPC_ADAPTIVE_POLLER_H_
