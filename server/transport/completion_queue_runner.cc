#include "server/transport/completion_queue_runner.h"

#include <chrono>
#include <optional>

#include "absl/time/time.h"
#include "common/base/clock.h"

namespace gemmd {
namespace {

// A callback that blocks without calling NotifyBlockingCopy() is detected after
// one to two periods.
constexpr std::chrono::milliseconds kBlockedCheckPeriod(200);

// Bounds how long the backup thread polls after the primary thread resumes.
constexpr absl::Duration kBackupPollTimeout = absl::Milliseconds(10);

// One core copies this many bytes in about 1 ms.
constexpr int64_t kBlockingCopyThresholdBytes = 4 << 20;

// Set on primary threads only.
thread_local CompletionQueueRunner* current_runner = nullptr;

}  // namespace

CompletionQueueRunner::CompletionQueueRunner(grpc::CompletionQueue& queue)
    : queue_(queue),
      primary_thread_(&CompletionQueueRunner::RunPrimaryThread, this),
      backup_thread_(&CompletionQueueRunner::RunBackupThread, this) {}

CompletionQueueRunner::~CompletionQueueRunner() {
  primary_thread_.join();
  backup_thread_.join();
}

void CompletionQueueRunner::NotifyBlockingCopy(int64_t bytes) {
  if (bytes <= kBlockingCopyThresholdBytes || current_runner == nullptr) return;
  {
    const std::lock_guard lock(current_runner->mutex_);
    current_runner->blocked_sequence_ = current_runner->dispatch_sequence_;
  }
  current_runner->state_changed_.notify_one();
}

void CompletionQueueRunner::RunPrimaryThread() {
  current_runner = this;
  const auto increment_sequence = [this] { ++dispatch_sequence_; };
  RunCompletionQueueLoop(queue_, {.before_dispatch = increment_sequence,
                                  .after_dispatch = increment_sequence});
  const std::lock_guard lock(mutex_);
  is_shut_down_ = true;
  state_changed_.notify_one();
}

void CompletionQueueRunner::RunBackupThread() {
  std::unique_lock lock(mutex_);
  while (!is_shut_down_) {
    const uint64_t sequence = dispatch_sequence_;
    if (sequence % 2 == 1 && sequence == blocked_sequence_) {
      lock.unlock();
      if (PollWhilePrimaryBlocked(sequence) == LoopExitReason::kQueueShutDown) {
        return;
      }
      lock.lock();
    } else {
      // A callback that is still running after the wait counts as blocked.
      blocked_sequence_ = sequence;
      state_changed_.wait_for(lock, kBlockedCheckPeriod);
    }
  }
}

LoopExitReason CompletionQueueRunner::PollWhilePrimaryBlocked(
    uint64_t blocked_sequence) {
  const auto get_deadline = [&]() -> std::optional<TimePoint> {
    if (dispatch_sequence_ != blocked_sequence) return std::nullopt;
    return GetSteadyTime() + kBackupPollTimeout;
  };
  return RunCompletionQueueLoop(queue_, {.get_deadline = get_deadline});
}

}  // namespace gemmd
