#include "common/rpc/adaptive_poller.h"

#include <sched.h>

#include <cstring>
#include <thread>

#include "common/rpc/deadline.h"
#include "grpcpp/alarm.h"
#include "gtest/gtest.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int __wrap_sched_getaffinity(pid_t, size_t bytes, cpu_set_t* cores) {
  std::memset(cores, 0xff, bytes);
  return 0;
}

namespace gemmd {
namespace {

using Queue = grpc::CompletionQueue;

// A poller that has received enough consecutive events to start spinning.
struct SpinningPoller {
  SpinningPoller() {
    for (int i = 0; i < 100; ++i) {
      grpc::Alarm alarm;
      alarm.Set(&queue, gpr_inf_past(GPR_CLOCK_MONOTONIC), &alarm);
      const AdaptivePoller::Event event = poller.WaitForEvent();
      EXPECT_EQ(event.status, Queue::GOT_EVENT);
      EXPECT_EQ(event.tag, &alarm);
      EXPECT_TRUE(event.ok);
    }
  }

  Queue queue;
  AdaptivePoller poller{queue};
};

TEST(AdaptivePoller, ConcurrentPollersReceiveTheirOwnEvents) {
  const std::jthread other_thread([] { const SpinningPoller spinning; });
  const SpinningPoller spinning;
}

TEST(AdaptivePoller, ExpiredDeadlineReturnsTimeout) {
  SpinningPoller spinning;
  for (const TimePoint past_deadline :
       {GetSteadyTime(), TimePoint::Min(), TimePoint() - absl::Hours(1)}) {
    EXPECT_EQ(spinning.poller.WaitForEvent(past_deadline).status,
              Queue::TIMEOUT);
  }
}

TEST(AdaptivePoller, BlocksForEventAfterSpinDuration) {
  SpinningPoller spinning;
  const TimePoint due_time = GetSteadyTime() + absl::Milliseconds(2);
  grpc::Alarm alarm;
  alarm.Set(&spinning.queue, ToGrpcDeadline(due_time), &alarm);
  EXPECT_EQ(spinning.poller.WaitForEvent().tag, &alarm);
}

TEST(AdaptivePoller, ReturnsFailedEventBeforeShutdown) {
  SpinningPoller spinning;
  grpc::Alarm alarm;
  alarm.Set(&spinning.queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), &alarm);
  alarm.Cancel();
  spinning.queue.Shutdown();

  const AdaptivePoller::Event event = spinning.poller.WaitForEvent();
  EXPECT_EQ(event.tag, &alarm);
  EXPECT_FALSE(event.ok);
  EXPECT_EQ(spinning.poller.WaitForEvent().status, Queue::SHUTDOWN);
}

}  // namespace
}  // namespace gemmd
