// Tests with clients that cancel, reconnect, overload the daemon or never read.

#include <deque>
#include <random>

#include "grpcpp/generic/generic_stub.h"
#include "tests/support/assertions.h"

namespace gemmd::e2e {
namespace {

using enum absl::StatusCode;

// Disabling BDP probing fixes the HTTP/2 flow-control window, so gRPC buffers
// little data that the application has not read.
StubClient MakeFixedWindowClient(const Daemon& daemon) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  return StubClient(daemon.address(), arguments);
}

// Unary RPCs whose start, write and finish steps the test runs individually.
class ManualUnaryCalls {
 public:
  explicit ManualUnaryCalls(const StubClient& client,
                            const char* method = "/gemmd.v1.Gemm/Matmul")
      : stub_(client.channel()), method_(method) {}
  ~ManualUnaryCalls() {
    for (grpc::ClientContext& context : contexts_) context.TryCancel();
    queue_.Shutdown();
    while (WaitForCompletion()) {
    }
  }

  void StartCall() {
    calls_.push_back(
        stub_.PrepareCall(&contexts_.emplace_back(), method_, &queue_));
    calls_.back()->StartCall(this);
    WaitForCompletion();
  }

  void WriteRequest(const std::string& bytes) {
    grpc::Slice slice(bytes);
    calls_.back()->WriteLast({&slice, 1}, {}, this);
    WaitForCompletion();
  }

  absl::Status FinishCall() {
    grpc::Status status;
    calls_.back()->Finish(&status, this);
    WaitForCompletion();
    return FromGrpc(status);
  }

 private:
  bool WaitForCompletion() {
    void* tag = nullptr;
    bool ok = false;
    return queue_.Next(&tag, &ok);
  }

  grpc::CompletionQueue queue_;
  grpc::GenericStub stub_;
  const char* method_;
  std::deque<grpc::ClientContext> contexts_;
  std::vector<std::unique_ptr<grpc::GenericClientAsyncReaderWriter>> calls_;
};

TEST(Pressure, GaugesReturnToZeroAfterRandomCancellations) {
  const auto daemon = StartDaemon({"--memory-bytes=4MiB"});
  const v1::Tensor a = MakeRandomTensor({DType::kF32, {64, 256}});
  ASSERT_TRUE(IsOk(StubClient(*daemon).PutWeight(
      "w", MakeRandomTensor({DType::kF32, {256, 256}}))));
  const v1::MatmulRequest requests[] = {
      MakeMatmulRequest(a, "w"), MakeMatmulRequest(a, "absent"),
      MakeOuterProductRequest(256 << 10), MakeOuterProductRequest(2048)};
  RunInParallel(8, [&](int thread_index) {
    std::mt19937 generator(thread_index);
    StubClient client(*daemon);
    for (int iteration = 0; iteration < 40; ++iteration) {
      const auto stream = client.OpenStream();
      v1::MatmulStreamRequest message;
      for (int id = 0; id < 8; ++id) {
        *message.add_calls() = MakeStreamCall(id, requests[generator() % 4]);
        message.mutable_calls(id)->set_timeout_micros(generator() % 3000);
        message.add_cancel_ids(generator() % 16);
      }
      stream->Write(message);
      for (const v1::MatmulRequest& request : requests) {
        client.Matmul(request, absl::Microseconds(generator() % 4000))
            .IgnoreError();
      }
      if (generator() % 2 == 0) {
        EXPECT_EQ(stream->ReadReplies(8).size(), 8);
      }
    }
  });
  EXPECT_TRUE(WaitUntilIdle(*daemon));
  EXPECT_GT(daemon->GetMetric("gemmd_rpcs_total", "CANCELLED"), 100);
  EXPECT_TRUE(IsOk(StubClient(*daemon).Matmul(requests[0])));
}

TEST(Pressure, NonReadingStreamIsFlowControlledWithoutBlockingOtherClients) {
  const auto daemon = StartDaemon({"--memory-bytes=32MiB"});
  StubClient non_reading_client = MakeFixedWindowClient(*daemon);
  const auto stream = non_reading_client.OpenStream();
  std::vector<v1::StreamCall> calls;
  for (int id = 0; id < 200; ++id) {
    calls.push_back(MakeStreamCall(id, MakeOuterProductRequest(512 << 10)));
  }
  stream->Write(calls);
  ASSERT_TRUE(
      WaitForMetric(*daemon, "gemmd_memory_used_bytes", 1 << 20, "replies"));

  // gRPC may release a response only after the client has sent its next call,
  // so the 8 MiB per-connection limit must fit more than one response.
  StubClient other_client(*daemon);
  for (int i = 0; i < 20; ++i) {
    EXPECT_TRUE(IsOk(other_client.Matmul(MakeOuterProductRequest(2 << 20))));
  }
  EXPECT_LT(daemon->GetMetric("gemmd_calls_total"), 20 + 20);

  const auto replies = stream->ReadReplies(calls.size());
  EXPECT_EQ(replies.size(), calls.size());
  for (const auto& [id, reply] : replies) EXPECT_TRUE(IsOk(reply));
}

TEST(Pressure,
     UnreadUnaryResponsesReleasePinnedMemoryAndExhaustConnectionQuota) {
  const auto daemon = StartDaemon({"--memory-bytes=32MiB"});
  const v1::MatmulRequest request = MakeOuterProductRequest(1 << 20);
  {
    const StubClient non_reading_client = MakeFixedWindowClient(*daemon);
    ManualUnaryCalls calls(non_reading_client);
    for (int i = 1; i <= 30; ++i) {
      calls.StartCall();
      calls.WriteRequest(request.SerializeAsString());
      ASSERT_TRUE(WaitForMetric(*daemon, "gemmd_calls_total", i));
    }
    EXPECT_LT(daemon->GetMetric("gemmd_memory_used_bytes", R"(pool="pinned")"),
              4 << 20);
    EXPECT_NEAR(
        daemon->GetMetric("gemmd_memory_used_bytes", R"(pool="ordinary")"),
        6 << 20, 1 << 20);
    EXPECT_TRUE(HasStatus(calls.FinishCall(), kResourceExhausted,
                          "per-connection limit"));
    EXPECT_TRUE(IsOk(StubClient(*daemon).Matmul(request)));
  }
  EXPECT_TRUE(WaitUntilIdle(*daemon));
}

TEST(Pressure, IoTimeoutAppliesToUnreadResponseAndUnsentRequest) {
  const auto daemon = StartDaemon({"--io-timeout=0.5"});
  StubClient non_reading_client = MakeFixedWindowClient(*daemon);
  const auto stream = non_reading_client.OpenStream();
  stream->Write({MakeStreamCall(1, MakeOuterProductRequest(8 << 20)),
                 MakeStreamCall(2, MakeOuterProductRequest(8 << 20))});
  ASSERT_TRUE(WaitForMetric(*daemon, "gemmd_calls_total", 2));
  EXPECT_TRUE(WaitUntilIdle(*daemon));

  const StubClient non_writing_client(*daemon);
  ManualUnaryCalls calls(non_writing_client);
  calls.StartCall();
  EXPECT_TRUE(HasStatus(calls.FinishCall(), kDeadlineExceeded, "--io-timeout"));
}

TEST(Pressure, UnsentRequestsDoNotBlockOtherConnections) {
  const auto daemon = StartDaemon();
  StubClient non_writing_client(*daemon);
  {
    ManualUnaryCalls calls(non_writing_client);
    for (int i = 0; i < 300; ++i) calls.StartCall();
    ASSERT_TRUE(WaitForMetric(*daemon, "gemmd_open_rpcs", 300));
    EXPECT_TRUE(
        IsOk(StubClient(*daemon).Matmul(MakeOuterProductRequest(2048))));
  }
  EXPECT_TRUE(IsOk(non_writing_client.Matmul(MakeOuterProductRequest(2048))));
  EXPECT_TRUE(WaitUntilIdle(*daemon));
}

TEST(Pressure, UnsentHealthRequestsDoNotBlockMatmul) {
  const auto daemon = StartDaemon();
  std::deque<ManualUnaryCalls> connections;
  while (connections.size() < 20) {
    connections.emplace_back(StubClient(*daemon),
                             "/grpc.health.v1.Health/Check");
    for (int i = 0; i < 16; ++i) connections.back().StartCall();
  }
  ASSERT_TRUE(WaitForMetric(*daemon, "gemmd_open_rpcs", 20 * 16));
  EXPECT_TRUE(IsOk(StubClient(*daemon).Matmul(MakeOuterProductRequest(2048),
                                              absl::Seconds(20))));
}

TEST(Limits, RejectsCompressedRequest) {
  const auto daemon = StartDaemon();
  grpc::ChannelArguments arguments;
  arguments.SetCompressionAlgorithm(GRPC_COMPRESS_GZIP);
  EXPECT_TRUE(HasStatus(StubClient(daemon->address(), arguments)
                            .Matmul(MakeOuterProductRequest(2048)),
                        kUnimplemented, "gzip"));
}

TEST(Limits, RejectsRequestsThatExceedEachLimit) {
  const auto daemon =
      StartDaemon({"--max-message-bytes=5MiB", "--max-operations=1000000"});
  StubClient client(*daemon);
  const v1::Tensor square_matrix = MakeRandomTensor({DType::kF32, {100, 100}});
  const v1::Tensor large_vector = MakeRandomTensor({DType::kF32, {1 << 20}});
  EXPECT_TRUE(
      HasStatus(client.Matmul(MakeMatmulRequest(square_matrix, square_matrix)),
                kOutOfRange, "--max-operations"));
  v1::MatmulRequest zero_k_request =
      MakeMatmulRequest(MakeRandomTensor({DType::kF32, {1000, 0}}),
                        MakeRandomTensor({DType::kF32, {0, 1 << 30}}));
  zero_k_request.set_top_k(1);
  EXPECT_TRUE(HasStatus(client.Matmul(zero_k_request), kOutOfRange,
                        "--max-operations"));
  EXPECT_TRUE(HasStatus(client.Matmul(MakeOuterProductRequest(16 << 20)),
                        kOutOfRange, "5242880 bytes"));
  const absl::Status oversized_status =
      client.Matmul(MakeMatmulRequest(large_vector, large_vector)).status();
  EXPECT_TRUE(
      HasStatus(oversized_status, kResourceExhausted, "larger than max"));
  EXPECT_FALSE(GetRetryDelay(oversized_status).has_value());

  ManualUnaryCalls calls(client);
  calls.StartCall();
  calls.WriteRequest("\xff not a message");
  EXPECT_TRUE(HasStatus(calls.FinishCall(), kInvalidArgument,
                        "not a valid MatmulRequest"));

  std::vector<std::unique_ptr<StubStream>> streams;
  while (streams.size() < 128) streams.push_back(client.OpenStream());
  ASSERT_TRUE(WaitForMetric(*daemon, "gemmd_open_rpcs", 128));
  EXPECT_TRUE(HasStatus(client.OpenStream()->Finish(), kResourceExhausted,
                        "too many streams"));
}

TEST(Pressure, ResidentMemoryIsBoundedUnderReconnects) {
  const auto daemon = StartDaemon();
  const v1::MatmulRequest request = MakeOuterProductRequest(64 << 10);
  const StubClient grpc_lifetime_client(*daemon);
  const auto measure_rss_after_reconnects = [&](int connection_count) {
    for (int i = 0; i < connection_count; ++i) {
      StubClient client(*daemon);
      EXPECT_TRUE(IsOk(client.Matmul(request)));
      EXPECT_TRUE(IsOk(
          client.OpenStream()->SendAndReceive(MakeStreamCall(1, request))));
    }
    EXPECT_TRUE(WaitUntilIdle(*daemon));
    return daemon->process().GetMemoryBytes("VmRSS");
  };
  [[maybe_unused]] const int64_t warm_rss_bytes =
      measure_rss_after_reconnects(100);
  [[maybe_unused]] const int64_t final_rss_bytes =
      measure_rss_after_reconnects(200);
// AddressSanitizer quarantines freed memory, and detects leaks at exit.
#ifndef __SANITIZE_ADDRESS__
  EXPECT_LT(final_rss_bytes - warm_rss_bytes, 200 * (8 << 10));
#endif
  EXPECT_EQ(daemon->Stop(), 0);
}

}  // namespace
}  // namespace gemmd::e2e
