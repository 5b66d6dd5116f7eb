// Steps of the system time must not affect timeouts. This program and
// stepped_clock_gemmd both link stepped_system_clock.cc.

#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <future>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/cpp/internal/spin_notification.h"
#include "common/base/clock.h"
#include "common/rpc/deadline.h"
#include "gmock/gmock.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/generic/generic_stub.h"
#include "tests/client/client_fixture.h"

namespace gemmd::client {
namespace {

using namespace std::chrono_literals;

constexpr int kStepBackSignal = SIGUSR1;
constexpr int kStepForwardSignal = SIGUSR2;

// Longer than the 2 s for which absl::Now() extrapolates from the cycle counter
// without observing a step.
constexpr absl::Duration kTimeout = absl::Seconds(3);

// Steps this process's system time, and waits until absl::Now() has followed.
void StepSystemTime(int signal) {
  const absl::Time start_time = absl::Now();
  std::raise(signal);
  ASSERT_TRUE(e2e::WaitUntil([&] {
    return absl::AbsDuration(absl::Now() - start_time) > absl::Minutes(30);
  }));
}

class SystemClockTest : public ClientTest {
 protected:
  ~SystemClockTest() override { std::raise(kStepForwardSignal); }

  // Starts a call that stays pending until the daemon receives SIGCONT.
  std::future<absl::Status> StartPendingCall(absl::Duration timeout) {
    daemon_->process().SendSignal(SIGSTOP);
    siginfo_t child_state;
    EXPECT_EQ(waitid(P_PID, daemon_->process().pid(), &child_state, WSTOPPED),
              0);
    const auto promise = std::make_shared<std::promise<absl::Status>>();
    client_.MatmulAsync(
        MakeSmallRequest(), {.timeout = timeout},
        [promise](const auto& result) { promise->set_value(result.status()); });
    return promise->get_future();
  }
};

TEST_F(SystemClockTest, BackwardStepDoesNotExtendCallTimeout) {
  auto status = StartPendingCall(kTimeout);

  StepSystemTime(kStepBackSignal);

  ASSERT_EQ(status.wait_for(20s), std::future_status::ready);
  EXPECT_EQ(status.get().code(), absl::StatusCode::kDeadlineExceeded);
}

TEST_F(SystemClockTest, ForwardStepDoesNotExpireCall) {
  StepSystemTime(kStepBackSignal);
  auto status = StartPendingCall(absl::Minutes(1));

  StepSystemTime(kStepForwardSignal);

  // The client checks the deadlines of pending calls at least once per second.
  EXPECT_EQ(status.wait_for(1500ms), std::future_status::timeout);
  daemon_->process().SendSignal(SIGCONT);
  EXPECT_EQ(status.get(), absl::OkStatus());
}

// A wait for an absolute system time would return immediately, because the
// kernel's system time is one hour ahead of this process's.
TEST(SpinNotification, TimeoutIgnoresSystemTime) {
  SpinNotification notification;
  std::raise(kStepBackSignal);
  const TimePoint start_time = GetSteadyTime();

  EXPECT_FALSE(notification.WaitForNotification(absl::Milliseconds(50)));
  EXPECT_GE(GetSteadyTime() - start_time, absl::Milliseconds(50));

  std::raise(kStepForwardSignal);
  notification.Notify();
  EXPECT_TRUE(notification.WaitForNotification(absl::ZeroDuration()));
}

TEST(DaemonSystemClock, BackwardStepDoesNotExtendIoTimeout) {
  const auto daemon =
      e2e::Daemon::Start(
          {"--io-timeout", absl::StrCat(absl::ToInt64Seconds(kTimeout))},
          "stepped_clock_gemmd")
          .value();
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  context.set_deadline(ToGrpcDeadline(GetSteadyTime() + absl::Seconds(20)));
  grpc::GenericStub stub(grpc::CreateChannel(
      daemon->address(), grpc::InsecureChannelCredentials()));
  const auto call = stub.PrepareCall(&context, "/gemmd.v1.Gemm/Matmul", &queue);
  void* tag = nullptr;
  bool ok = false;
  call->StartCall(&queue);  // The request message is never sent.
  ASSERT_TRUE(queue.Next(&tag, &ok) && ok);
  ASSERT_TRUE(e2e::WaitUntil(
      [&] { return daemon->GetMetric("gemmd_open_rpcs") == 1; }));

  daemon->process().SendSignal(kStepBackSignal);

  grpc::Status status;
  call->Finish(&status, &queue);
  ASSERT_TRUE(queue.Next(&tag, &ok));
  EXPECT_THAT(status.error_message(), testing::HasSubstr("--io-timeout"));
}

}  // namespace
}  // namespace gemmd::client
