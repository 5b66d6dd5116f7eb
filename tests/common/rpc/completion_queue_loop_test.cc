#include "common/rpc/completion_queue_loop.h"

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "grpcpp/alarm.h"

namespace gemmd {
namespace {

using testing::ElementsAre;

TEST(CompletionTag, CallbackMayReuseOrOwnItsTag) {
  auto owner = std::make_shared<CompletionTag>();
  const std::weak_ptr<CompletionTag> weak_tag = owner;
  CompletionTag& tag = *owner;
  std::vector<bool> results;
  tag.SetCallback([&](bool first_ok) {
    tag.SetCallback(
        [&, owner = std::move(owner)](bool ok) { results.push_back(ok); });
    results.push_back(first_ok);
  });

  tag.RunCallback(true);
  tag.RunCallback(false);

  EXPECT_THAT(results, ElementsAre(true, false));
  EXPECT_TRUE(weak_tag.expired());
}

class CompletionQueueLoopTest : public testing::Test {
 protected:
  grpc::CompletionQueue queue_;
  std::vector<std::string> trace_;
  CompletionQueueHooks hooks_ = {
      .before_dispatch = [this] { trace_.emplace_back("before"); },
      .after_dispatch = [this] { trace_.emplace_back("after"); }};
};

TEST_F(CompletionQueueLoopTest, RunsPendingCallbackBetweenHooksAfterShutdown) {
  CompletionTag tag;
  grpc::Alarm alarm;
  alarm.Set(&queue_, gpr_inf_past(GPR_CLOCK_MONOTONIC),
            tag.SetCallback([&](bool) { trace_.emplace_back("callback"); }));
  queue_.Shutdown();

  EXPECT_EQ(RunCompletionQueueLoop(queue_, hooks_),
            LoopExitReason::kQueueShutDown);
  EXPECT_THAT(trace_, ElementsAre("before", "callback", "after"));
}

TEST_F(CompletionQueueLoopTest, RunsHooksAtDeadlineAndStopsOnRequest) {
  const TimePoint deadline = GetSteadyTime() + absl::Milliseconds(5);
  std::optional<TimePoint> next_deadline = deadline;
  hooks_.get_deadline = [&] { return std::exchange(next_deadline, {}); };

  EXPECT_EQ(RunCompletionQueueLoop(queue_, hooks_), LoopExitReason::kStopped);
  EXPECT_GE(GetSteadyTime(), deadline);
  EXPECT_THAT(trace_, ElementsAre("before", "after"));
}

}  // namespace
}  // namespace gemmd
