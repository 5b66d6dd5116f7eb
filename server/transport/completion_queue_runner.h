// The two threads that serve one completion queue of the server.

#ifndef GEMMD_SERVER_TRANSPORT_COMPLETION_QUEUE_RUNNER_H_
#define GEMMD_SERVER_TRANSPORT_COMPLETION_QUEUE_RUNNER_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>

#include "common/rpc/completion_queue_loop.h"
#include "grpcpp/completion_queue.h"

namespace gemmd {

// The primary thread polls the queue's sockets and runs all callbacks; a second
// poller would add a 25 us handoff per RPC. The backup thread polls only while
// one callback copies more than 4 MiB or has blocked for at least 200 ms, for
// example on a hung device.
class CompletionQueueRunner {
 public:
  explicit CompletionQueueRunner(grpc::CompletionQueue& queue);

  // Blocks until the queue has shut down.
  ~CompletionQueueRunner();

  // Called by a callback before it copies `bytes`. Has no effect unless the
  // caller is a primary thread.
  static void NotifyBlockingCopy(int64_t bytes);

 private:
  void RunPrimaryThread();
  void RunBackupThread();
  LoopExitReason PollWhilePrimaryBlocked(uint64_t blocked_sequence);

  grpc::CompletionQueue& queue_;

  // Incremented before and after each callback on the primary thread, so it is
  // odd while one runs.
  std::atomic<uint64_t> dispatch_sequence_ = 0;

  std::mutex mutex_;  // Guards blocked_sequence_ and is_shut_down_.
  std::condition_variable state_changed_;
  uint64_t blocked_sequence_ = 0;  // The backup polls during this callback.
  bool is_shut_down_ = false;

  std::thread primary_thread_;
  std::thread backup_thread_;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_TRANSPORT_COMPLETION_QUEUE_RUNNER_H_
