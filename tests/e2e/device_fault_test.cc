// Tests of the daemon's behavior when its device stalls or fails.

#include <csignal>
#include <future>

#include "tests/e2e/faulty_backend.h"
#include "tests/support/assertions.h"

namespace gemmd::e2e {
namespace {

using enum absl::StatusCode;

v1::MatmulRequest MakeScalarRequest(double alpha) {
  v1::MatmulRequest request = MakeMatmulRequest(
      MakeTensor({DType::kF32, {1}}, {2}), MakeTensor({DType::kF32, {1}}, {3}));
  request.set_alpha(alpha);
  return request;
}

v1::StreamCall MakeShortTimeoutCall(uint64_t id,
                                    const v1::MatmulRequest& request) {
  v1::StreamCall call = MakeStreamCall(id, request);
  call.set_timeout_micros(10'000);
  return call;
}

// A daemon whose only device stream is blocked by a call until ResumeDevice().
class StalledDaemon {
 public:
  explicit StalledDaemon(std::vector<std::string> flags = {}) {
    flags.emplace_back("--lanes=1");
    daemon_ = StartDaemon(flags, "faulty_gemmd");
    blocking_call_ = StartMatmul(MakeScalarRequest(kBlockOnSemaphore));
    EXPECT_TRUE(WaitForMetric(*daemon_, "gemmd_busy_lanes", 1));
  }
  ~StalledDaemon() { daemon_->process().SendSignal(SIGKILL); }

  Daemon& operator*() { return *daemon_; }
  Daemon* operator->() { return daemon_.get(); }

  std::future<absl::Status> StartMatmul(const v1::MatmulRequest& request) {
    return std::async(std::launch::async, [this, request] {
      return StubClient(*daemon_).Matmul(request).status();
    });
  }

  std::vector<std::future<absl::Status>> EnqueueMatmuls(
      int call_count, const v1::MatmulRequest& request) {
    std::vector<std::future<absl::Status>> calls(call_count);
    for (auto& call : calls) call = StartMatmul(request);
    EXPECT_TRUE(WaitForMetric(*daemon_, "gemmd_queue_depth", call_count));
    return calls;
  }

  absl::Status ResumeDevice() {
    daemon_->process().SendSignal(SIGUSR1);
    return WaitForBlockingCall();
  }
  absl::Status WaitForBlockingCall() { return blocking_call_.get(); }

 private:
  std::unique_ptr<Daemon> daemon_;
  std::future<absl::Status> blocking_call_;
};

// Each expired or cancelled call would cause a fatal device error if it ran.
TEST(StalledDevice, ExpiredAndCancelledCallsReleaseMemoryWithoutRunning) {
  StalledDaemon daemon;
  const double initial_used_bytes =
      daemon->GetMetric("gemmd_memory_used_bytes");
  const v1::MatmulRequest fatal_request = MakeScalarRequest(kLoseDevice);
  StubClient client(*daemon);

  EXPECT_TRUE(HasStatus(client.Matmul(fatal_request, absl::Milliseconds(100)),
                        kDeadlineExceeded));

  const auto stream = client.OpenStream();
  EXPECT_TRUE(
      HasStatus(stream->SendAndReceive(MakeShortTimeoutCall(1, fatal_request)),
                kDeadlineExceeded));

  v1::MatmulStreamRequest cancel_message;
  cancel_message.add_cancel_ids(2);
  stream->Write(
      {MakeStreamCall(2, fatal_request), MakeStreamCall(3, fatal_request)});
  stream->Write(cancel_message);
  EXPECT_TRUE(HasStatus(stream->ReadReplies(1).at(2), kCancelled));
  stream->Cancel();

  EXPECT_TRUE(WaitUntil([&] {
    return daemon->GetMetric("gemmd_memory_used_bytes") == initial_used_bytes;
  }));
  EXPECT_TRUE(IsOk(daemon.ResumeDevice()));
  EXPECT_TRUE(IsOk(client.Matmul(MakeScalarRequest(1))));
  EXPECT_TRUE(WaitUntilIdle(*daemon));
}

TEST(StalledDevice, TimeoutAndCancellationRemoveCallsFromAdmissionQueue) {
  StalledDaemon daemon({"--memory-bytes=8MiB"});
  auto admitted_calls =
      daemon.EnqueueMatmuls(3, MakeOuterProductRequest(2 << 20));
  StubClient client(*daemon);
  const auto stream = client.OpenStream();

  EXPECT_TRUE(HasStatus(stream->SendAndReceive(MakeShortTimeoutCall(
                            1, MakeOuterProductRequest(2 << 20))),
                        kDeadlineExceeded));
  EXPECT_EQ(daemon->GetMetric("gemmd_waiting_streams"), 0);

  stream->Write({MakeStreamCall(2, MakeOuterProductRequest(2 << 20))});
  ASSERT_TRUE(WaitForMetric(*daemon, "gemmd_waiting_streams", 1));

  // The call is small, so flow control lets its stream read the cancellation
  // while the call waits for admission.
  const auto second_stream = client.OpenStream();
  second_stream->Write({MakeStreamCall(3, MakeScalarRequest(1))});
  ASSERT_TRUE(WaitForMetric(*daemon, "gemmd_waiting_streams", 2));
  v1::MatmulStreamRequest cancel_message;
  cancel_message.add_cancel_ids(3);
  second_stream->Write(cancel_message);
  EXPECT_TRUE(HasStatus(second_stream->ReadReplies(1).at(3), kCancelled));
  EXPECT_EQ(daemon->GetMetric("gemmd_waiting_streams"), 1);

  stream->Cancel();
  EXPECT_TRUE(WaitUntil(
      [&] { return daemon->GetMetric("gemmd_waiting_streams") == 0; }));
  EXPECT_TRUE(IsOk(daemon.ResumeDevice()));
}

TEST(StalledDevice, TimeoutAndCancellationDuringWeightLoadReleaseMemory) {
  const auto daemon = StartDaemon({}, "faulty_gemmd");
  StubClient client(*daemon);
  ASSERT_TRUE(
      client
          .PutWeight("w", MakeRandomTensor({DType::kF32, {kBlockOnSemaphoreK}}))
          .ok());
  const v1::Tensor a =
      MakeRandomTensor({DType::kF32, {100, kBlockOnSemaphoreK}});
  const v1::MatmulRequest request = MakeMatmulRequest(a, "w");
  {
    const auto stream = client.OpenStream();
    v1::MatmulStreamRequest cancel_message;
    cancel_message.add_cancel_ids(2);
    stream->Write({MakeShortTimeoutCall(1, request), MakeStreamCall(2, request),
                   MakeStreamCall(3, request)});
    stream->Write(cancel_message);
    auto replies = stream->ReadReplies(2);
    EXPECT_TRUE(HasStatus(replies[1], kDeadlineExceeded));
    EXPECT_TRUE(HasStatus(replies[2], kCancelled));

    EXPECT_TRUE(HasStatus(client.Matmul(request, absl::Milliseconds(500)),
                          kDeadlineExceeded));
    EXPECT_TRUE(WaitUntil([&] {
      return daemon->GetMetric("gemmd_memory_used_bytes") <
             static_cast<double>(a.data().size());
    }));

    daemon->process().SendSignal(SIGUSR1);
    EXPECT_TRUE(IsOk(stream->ReadReplies(1)[3]));
  }
  EXPECT_TRUE(WaitUntilIdle(*daemon));
}

TEST(StalledDevice, SmallCallUsesReservedStreamWhileLargeCallsAreBlocked) {
  const auto daemon = StartDaemon({"--lanes=2"}, "faulty_gemmd");
  StubClient client(*daemon);
  v1::MatmulRequest large_request = MakeOuterProductRequest(1 << 20);
  large_request.set_alpha(kBlockOnSemaphore);
  const auto stream = client.OpenStream();
  stream->Write({MakeStreamCall(1, large_request)});
  ASSERT_TRUE(WaitForMetric(*daemon, "gemmd_busy_lanes", 1));
  stream->Write({MakeStreamCall(2, large_request)});
  ASSERT_TRUE(WaitForMetric(*daemon, "gemmd_queue_depth", 1));

  EXPECT_TRUE(IsOk(client.Matmul(MakeScalarRequest(1))));
  EXPECT_EQ(daemon->GetMetric("gemmd_queue_depth"), 1);
}

// The blocking call runs on the only primary completion queue thread.
TEST(StalledDevice, BackupThreadServesRpcsWhilePrimaryThreadIsBlocked) {
  const auto daemon = StartDaemon({"--rpc-threads=1"}, "faulty_gemmd");
  StubClient client(*daemon);
  const auto stream = client.OpenStream();
  stream->Write({MakeStreamCall(1, MakeScalarRequest(kBlockOnSemaphore))});
  ASSERT_TRUE(WaitForMetric(*daemon, "gemmd_busy_lanes", 1));

  EXPECT_TRUE(IsOk(StubClient(*daemon).Matmul(MakeScalarRequest(1))));

  daemon->process().SendSignal(SIGUSR1);
  EXPECT_TRUE(IsOk(stream->ReadReplies(1)[1]));
}

TEST(StalledDevice, MemoryBudgetBoundsQueueAndDaemonStaysReady) {
  StalledDaemon daemon({"--memory-bytes=8MiB"});
  auto admitted_calls =
      daemon.EnqueueMatmuls(3, MakeOuterProductRequest(2 << 20));
  StubClient client(*daemon);

  const absl::Status rejection =
      client.Matmul(MakeOuterProductRequest(2 << 20)).status();
  EXPECT_TRUE(HasStatus(rejection, kResourceExhausted, "--memory-bytes"));
  EXPECT_TRUE(GetRetryDelay(rejection).has_value());
  const auto stream = client.OpenStream();
  stream->Write({MakeStreamCall(1, MakeOuterProductRequest(2 << 20))});
  EXPECT_TRUE(WaitForMetric(*daemon, "gemmd_waiting_streams", 1));
  EXPECT_EQ(daemon->SendHttpGet("/readyz").status, 200);

  EXPECT_TRUE(IsOk(daemon.ResumeDevice()));
  for (auto& call : admitted_calls) EXPECT_TRUE(IsOk(call.get()));
  EXPECT_TRUE(IsOk(stream->ReadReplies(1).at(1)));
}

TEST(StalledDevice, SigtermCompletesAdmittedCalls) {
  StalledDaemon daemon;
  auto queued_call = daemon.StartMatmul(MakeScalarRequest(1));
  {
    StubClient client(*daemon);
    const auto stream = client.OpenStream();
    stream->Write({MakeStreamCall(1, MakeScalarRequest(1))});
    ASSERT_TRUE(WaitForMetric(*daemon, "gemmd_queue_depth", 2));

    daemon->process().SendSignal(SIGTERM);
    ASSERT_TRUE(stream->WaitForDrainNotice());
    stream->CloseWrites();

    EXPECT_TRUE(IsOk(daemon.ResumeDevice()));
    EXPECT_TRUE(IsOk(queued_call.get()));
    const v1::StreamReply reply = stream->ReadReplies(2).at(1);
    EXPECT_TRUE(IsOk(reply));
    EXPECT_GT(reply.matmul().queue_nanos(), 0);
    EXPECT_TRUE(IsOk(stream->Finish()));
  }
  EXPECT_EQ(daemon->process().WaitForExit(), 0);
}

TEST(StalledDevice, DeviceTimeoutFailsPendingCallsAndExits) {
  StalledDaemon daemon({"--device-timeout=1"});
  auto queued_call = daemon.StartMatmul(MakeScalarRequest(1));

  EXPECT_TRUE(HasStatus(daemon.WaitForBlockingCall(), kUnavailable,
                        "a stream is hung"));
  EXPECT_TRUE(HasStatus(queued_call.get(), kUnavailable));
  EXPECT_EQ(daemon->process().WaitForExit(), 1);
}

TEST(StalledDevice, DeviceTimeoutDuringWeightLoadFailsCallAndExits) {
  const auto daemon = StartDaemon({"--device-timeout=1"}, "faulty_gemmd");
  StubClient client(*daemon);
  const v1::Tensor vector =
      MakeRandomTensor({DType::kF32, {kBlockOnSemaphoreK}});
  ASSERT_TRUE(client.PutWeight("w", vector).ok());

  EXPECT_TRUE(HasStatus(client.Matmul(MakeMatmulRequest(vector, "w")),
                        kUnavailable, "is hung"));
  EXPECT_EQ(daemon->process().WaitForExit(), 1);
}

TEST(FaultyDevice, FatalErrorFailsPendingCallsAndExits) {
  StalledDaemon daemon;
  auto fatal_call = daemon.StartMatmul(MakeScalarRequest(kLoseDevice));
  ASSERT_TRUE(WaitForMetric(*daemon, "gemmd_queue_depth", 1));
  auto queued_call = daemon.StartMatmul(MakeOuterProductRequest(2048));
  ASSERT_TRUE(WaitForMetric(*daemon, "gemmd_queue_depth", 2));

  daemon.ResumeDevice().IgnoreError();

  EXPECT_TRUE(
      HasStatus(fatal_call.get(), kUnavailable, "illegal memory access"));
  EXPECT_TRUE(
      HasStatus(queued_call.get(), kUnavailable, "the device has failed"));
  EXPECT_EQ(daemon->process().WaitForExit(), 1);
  EXPECT_THAT(daemon->process().ReadStderr(),
              ::testing::HasSubstr("illegal memory access"));
}

TEST(FaultyDevice, StickyCudaErrorFailsCallAndExits) {
  const auto daemon = StartDaemon({"--device=auto"}, "faulty_gemmd");
  if (daemon->device() == "cpu") GTEST_SKIP() << "no GPU is available";
  StubClient client(*daemon);
  ASSERT_TRUE(IsOk(client.Matmul(MakeScalarRequest(1))));

  EXPECT_TRUE(HasStatus(client.Matmul(MakeScalarRequest(kIllegalAddress)),
                        kUnavailable, "cudaErrorIllegalAddress"));
  EXPECT_EQ(daemon->process().WaitForExit(), 1);
}

TEST(FaultyDevice, OutOfMemoryDoesNotFailCoBatchedRequests) {
  const auto daemon = StartDaemon({}, "faulty_gemmd");
  StubClient client(*daemon);
  const auto stream = client.OpenStream();
  stream->Write({MakeStreamCall(1, MakeScalarRequest(1)),
                 MakeStreamCall(2, MakeScalarRequest(kOutOfMemory)),
                 MakeStreamCall(3, MakeScalarRequest(2))});

  auto replies = stream->ReadReplies(3);

  EXPECT_EQ(GetTensorValues(replies[1].matmul().d())[0], 6);
  EXPECT_TRUE(HasStatus(replies[2], kResourceExhausted));
  EXPECT_EQ(GetTensorValues(replies[3].matmul().d())[0], 12);
}

// On a discrete device, both the copies and the rows of this request are split
// into several steps.
TEST(FaultyDevice, SplitJobIsBitwiseIdenticalToUnsplitJob) {
  v1::MatmulRequest request =
      MakeMatmulRequest(MakeRandomTensor({DType::kF32, {3000, 16}}),
                        MakeRandomTensor({DType::kF32, {16, 1500}}));
  *request.mutable_c() = MakeRandomTensor({DType::kF32, {3000, 1500}});
  request.set_beta(1);
  const auto discrete_daemon = StartDaemon({}, "faulty_gemmd");
  const auto cpu_daemon = StartDaemon({"--device=cpu"});

  EXPECT_TRUE(StubClient(*discrete_daemon).Matmul(request).value().d().data() ==
              StubClient(*cpu_daemon).Matmul(request).value().d().data());
  EXPECT_GT(discrete_daemon->GetMetric("gemmd_batch_size_count"), 1);
}

}  // namespace
}  // namespace gemmd::e2e
