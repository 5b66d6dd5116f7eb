#include "server/transport/completion_queue_runner.h"

#include <deque>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "absl/synchronization/notification.h"
#include "gmock/gmock.h"
#include "grpcpp/alarm.h"

namespace gemmd {
namespace {

class CompletionQueueRunnerTest : public testing::Test {
 protected:
  void PostTask(const std::function<void()>& task) {
    void* tag = tags_.emplace_back().SetCallback([task](bool) { task(); });
    alarms_.emplace_back().Set(&queue_, gpr_inf_past(GPR_CLOCK_MONOTONIC), tag);
  }

  // Returns once every task has run.
  void RunUntilShutdown() {
    const CompletionQueueRunner runner(queue_);
    queue_.Shutdown();
  }

  // The first task calls `before_blocking`, then blocks until the second runs.
  bool RunsSecondTaskWhileFirstBlocks(
      const std::function<void()>& before_blocking) {
    absl::Notification first_started, second_ran;
    bool did_second_run = false;
    {
      const CompletionQueueRunner runner(queue_);
      PostTask([&] {
        before_blocking();
        first_started.Notify();
        did_second_run =
            second_ran.WaitForNotificationWithTimeout(absl::Seconds(20));
      });
      first_started.WaitForNotification();
      PostTask([&] { second_ran.Notify(); });
      queue_.Shutdown();
    }
    return did_second_run;
  }

 private:
  grpc::CompletionQueue queue_;
  std::deque<CompletionTag> tags_;
  std::deque<grpc::Alarm> alarms_;
};

TEST_F(CompletionQueueRunnerTest, PrimaryThreadRunsAllNonBlockingCallbacks) {
  std::vector<std::thread::id> thread_ids(100);
  for (auto& id : thread_ids) {
    PostTask([&id] { id = std::this_thread::get_id(); });
  }
  RunUntilShutdown();
  EXPECT_NE(thread_ids[0], std::thread::id());
  EXPECT_THAT(thread_ids, testing::Each(thread_ids[0]));
}

TEST_F(CompletionQueueRunnerTest, BackupThreadPollsDuringBlockingCopy) {
  EXPECT_TRUE(RunsSecondTaskWhileFirstBlocks(
      [] { CompletionQueueRunner::NotifyBlockingCopy(1 << 30); }));
}

TEST_F(CompletionQueueRunnerTest,
       BackupThreadPollsWhenCallbackBlocksWithoutNotice) {
  // Has no effect, because this is not a primary thread.
  CompletionQueueRunner::NotifyBlockingCopy(1 << 30);
  EXPECT_TRUE(RunsSecondTaskWhileFirstBlocks([] {}));
}

}  // namespace
}  // namespace gemmd
