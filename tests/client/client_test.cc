// Tests the client against real daemons. tests/client/python compares the
// results of every option and shape with NumPy, through the same client.

#include "client/cpp/client.h"

#include <netinet/in.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <future>
#include <random>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/blocking_counter.h"
#include "absl/time/clock.h"
#include "common/tensor/convert.h"
#include "gmock/gmock.h"
#include "tests/client/client_fixture.h"
#include "tests/support/assertions.h"

namespace gemmd::client {
namespace {

using absl::StatusCode;
using e2e::Daemon;
using testing::HasSubstr;

std::future<absl::StatusOr<MatmulResult>> StartMatmul(
    Client& client, MatmulRequest request, const CallOptions& options) {
  auto promise = std::make_shared<std::promise<absl::StatusOr<MatmulResult>>>();
  client.MatmulAsync(std::move(request), options, [promise](auto result) {
    promise->set_value(std::move(result));
  });
  return promise->get_future();
}

TEST_F(ClientTest, RowIsBitwiseIdenticalWhenCoalescedChunkedOrUploaded) {
  const MatmulResult chunked = client_.Matmul(MakeLargeRequest()).value();
  const MatmulResult uploaded =
      client_.Matmul(MakeRequest(a_.view(), w_.view())).value();
  EXPECT_TRUE(IsBitwiseEqual(chunked.d.view(), uploaded.d.view()));

  const auto row_count = static_cast<int>(a_.spec().dims[0]);
  absl::BlockingCounter pending_calls(row_count);
  std::atomic<int> equal_row_count = 0;
  for (int i = 0; i < row_count; ++i) {
    client_.MatmulAsync(MakeRequest(GetRow(a_, i), WeightRef{"w"}), {},
                        [&, i](const auto& result) {
                          equal_row_count +=
                              result.ok() &&
                              IsBitwiseEqual(result->d.view(),
                                             GetRow(chunked.d, i));
                          pending_calls.DecrementCount();
                        });
  }
  pending_calls.Wait();
  EXPECT_EQ(equal_row_count, row_count);
}

TEST_F(ClientTest, SplitsRequestWithSmallOperandsAndLargeResult) {
  daemon_ = Daemon::Start({"--max-message-bytes", "5MiB"}).value();
  client_ = CreateClient(daemon_->address());
  const Tensor a = MakeRandomTensor({2048, 2}, 3),
               b = MakeRandomTensor({2, 2048}, 4);
  const MatmulResult full_result =
      client_.Matmul(MakeRequest(a.view(), b.view())).value();
  const auto last_row =
      client_.Matmul(MakeRequest(GetRow(a, 2047), b.view())).value();
  EXPECT_TRUE(IsBitwiseEqual(GetRow(full_result.d, 2047), last_row.d.view()));
}

// Only the last element of each operand is not 0.
TEST_F(ClientTest, SupportsOperandsAndResultsOverTwoGibibytes) {
  if (std::getenv("GEMMD_TEST_HUGE") == nullptr) {
    GTEST_SKIP() << "requires 6 GiB of memory; set GEMMD_TEST_HUGE=1";
  }
  daemon_ = Daemon::Start({"--memory-bytes", "3GiB"}).value();
  client_ = CreateClient(daemon_->address());
  const int64_t kShapes[][3] = {
      {65600, 1, 32768}, {1, 65600, 32768}, {32800, 16400, 1}};
  for (const auto& [m, n, k] : kShapes) {
    std::vector<int8_t> a(m * k), b(k * n);
    a.back() = 2;
    b.back() = 3;
    const auto result =
        client_.Matmul({.a = {{DType::kI8, {m, k}}, a.data()},
                        .b = TensorView{{DType::kI8, {k, n}}, b.data()}});
    ASSERT_TRUE(result.ok()) << result.status();
    const auto* d = reinterpret_cast<const int32_t*>(result->d.data());
    EXPECT_EQ(std::count(d, d + m * n, 0), m * n - 1);
    EXPECT_EQ(d[m * n - 1], 6);
  }
}

TEST_F(ClientTest, RowOverMessageLimitDoesNotFailConcurrentCalls) {
  daemon_ = Daemon::Start({"--max-message-bytes", "5MiB"}).value();
  client_ =
      Client::Create({.server = daemon_->address(), .connections = 1}).value();
  const Tensor long_vector = MakeRandomTensor({3 << 20}, 3);
  auto rejected_call = StartMatmul(
      client_, MakeRequest(long_vector.view(), long_vector.view()), {});
  do {
    ASSERT_TRUE(client_.Matmul(MakeRequest(GetRow(a_, 0), w_.view())).ok());
  } while (rejected_call.wait_for(std::chrono::seconds(0)) !=
           std::future_status::ready);
  EXPECT_EQ(rejected_call.get().status().code(),
            StatusCode::kResourceExhausted);
}

TEST_F(ClientTest, LargestChunksFitMinimumMessageLimit) {
  EXPECT_FALSE(Daemon::Start({"--max-message-bytes", "4MiB"}).ok());
  daemon_ = Daemon::Start({"--max-message-bytes", "5MiB"}).value();
  client_ = CreateClient(daemon_->address());
  const std::vector<std::byte> zeros(16 << 20);
  const auto make_view = [&](DType dtype, const Dims& dims) {
    return TensorView{{dtype, dims}, zeros.data()};
  };
  using enum DType;
  constexpr int64_t kRows = 2'000'000;
  const MatmulRequest kRequests[] = {{.a = make_view(kBF16, {2, 1, 2048}),
                                      .b = make_view(kBF16, {2, 2048, 1023})},
                                     {.a = make_view(kI8, {2, kRows, 1}),
                                      .b = make_view(kI8, {2, 1, 1}),
                                      .scale_a = make_view(kF32, {2 * kRows}),
                                      .options = {.out_dtype = kBF16}},
                                     {.a = make_view(kBF16, {2, kRows / 2, 1}),
                                      .b = make_view(kBF16, {2, 1, 1}),
                                      .options = {.top_k = 1}}};
  for (const MatmulRequest& request : kRequests) {
    EXPECT_EQ(client_.Matmul(request).status(), absl::OkStatus());
  }
}

TEST_F(ClientTest, CallStartedInCallbackReusesConnectionOfSameClientOnly) {
  const auto other_daemon = Daemon::Start().value();
  Client other = CreateClient(other_daemon->address());
  const MatmulRequest request = MakeRequest(GetRow(a_, 0), w_.view());
  constexpr int kChainCount = 32;  // Enough to use every connection.
  absl::BlockingCounter pending_calls(kChainCount);
  const auto on_first = [&](const auto&) {
    client_.MatmulAsync(
        request, {}, [&, first = std::this_thread::get_id()](const auto&) {
          EXPECT_EQ(std::this_thread::get_id(), first);
          other.MatmulAsync(MakeSmallRequest(), {}, [&](const auto& result) {
            EXPECT_EQ(result.status().code(), StatusCode::kNotFound);
            pending_calls.DecrementCount();
          });
        });
  };
  for (int i = 0; i < kChainCount; ++i) {
    client_.MatmulAsync(request, {}, on_first);
  }
  pending_calls.Wait();
}

TEST_F(ClientTest, ChunkedCallUsesOneVersionWhileWeightIsReplaced) {
  const Tensor a = MakeRandomTensor({16384, 1024}, 5),
               other = MakeRandomTensor({1024, 96}, 6);
  const MatmulRequest request = MakeRequest(a.view(), WeightRef{"w"});
  const MatmulResult before = client_.Matmul(request).value();
  Client single_connection_client =
      Client::Create({.server = daemon_->address(), .connections = 1}).value();
  std::string new_version;
  const auto replace = [&](double) {
    if (!new_version.empty()) return;
    new_version = client_.Put("w", other.view()).value().version;
  };
  const MatmulResult during =
      single_connection_client.Matmul(request, {.progress = replace}).value();
  EXPECT_EQ(during.versions.b, before.versions.b);
  EXPECT_TRUE(IsBitwiseEqual(during.d.view(), before.d.view()));
  EXPECT_EQ(client_.Matmul(MakeSmallRequest()).value().versions.b, new_version);
}

TEST_F(ClientTest, TimeoutAndCancellationWorkWhileDaemonIsUnresponsive) {
  ASSERT_TRUE(client_.Matmul(MakeLargeRequest()).ok());
  daemon_->process().SendSignal(SIGSTOP);
  const CallOptions short_timeout = {.timeout = absl::Milliseconds(50)};
  const Tensor b = MakeRandomTensor({1024, 8192}, 7);
  for (const MatmulRequest& request :
       {MakeLargeRequest(), MakeRequest(a_.view(), b.view()),
        MakeSmallRequest()}) {
    EXPECT_EQ(client_.Matmul(request, short_timeout).status().code(),
              StatusCode::kDeadlineExceeded);
    std::stop_source stop;
    auto result = StartMatmul(client_, request, {.stop = stop.get_token()});
    stop.request_stop();
    EXPECT_EQ(result.get().status().code(), StatusCode::kCancelled);
  }
  daemon_->process().SendSignal(SIGCONT);
  EXPECT_TRUE(client_.Matmul(MakeLargeRequest()).ok());
}

TEST_F(ClientTest, RandomCancellationsCompleteEachCallOnceWithoutLeaks) {
  const MatmulResult full_result = client_.Matmul(MakeLargeRequest()).value();
  e2e::RunInParallel(4, [&](int seed) {
    std::minstd_rand generator(seed + 1);
    std::stop_source stop;
    std::vector<std::future<absl::StatusOr<MatmulResult>>> results(500);
    for (auto& result : results) {
      const auto timeout = absl::Microseconds(1 << generator() % 24);
      result =
          StartMatmul(client_,
                      generator() % 50 == 0 ? MakeRequest(a_.view(), w_.view())
                                            : MakeSmallRequest(),
                      {timeout, stop.get_token()});
      if (generator() % 8 == 0) std::exchange(stop, {}).request_stop();
    }
    for (auto& future : results) {
      const absl::StatusOr<MatmulResult> result = future.get();
      EXPECT_TRUE(result.ok() ? IsBitwiseEqual(GetRow(result->d, 0),
                                               GetRow(full_result.d, 0))
                              : absl::IsCancelled(result.status()) ||
                                    absl::IsDeadlineExceeded(result.status()))
          << result.status();
    }
  });
  EXPECT_TRUE(e2e::WaitUntilIdle(*daemon_));
}

TEST_F(ClientTest, DestructorCancelsPendingCalls) {
  daemon_->process().SendSignal(SIGSTOP);
  auto small = StartMatmul(client_, MakeSmallRequest(), {});
  auto large = StartMatmul(client_, MakeLargeRequest(), {});
  client_ = CreateClient(daemon_->address());
  EXPECT_EQ(small.get().status().code(), StatusCode::kCancelled);
  EXPECT_EQ(large.get().status().code(), StatusCode::kCancelled);
}

TEST_F(ClientTest, RetriesCallsAfterDaemonCrash) {
  const MatmulRequest large = MakeRequest(a_.view(), w_.view());
  const MatmulResult expected = client_.Matmul(large).value();
  const std::string address = daemon_->address();
  daemon_->process().SendSignal(SIGSTOP);
  auto full_result = StartMatmul(client_, large, {});
  auto row = StartMatmul(client_, MakeRequest(GetRow(a_, 9), w_.view()), {});
  daemon_.reset();
  daemon_ = Daemon::Start({"--listen", address}).value();
  EXPECT_TRUE(
      IsBitwiseEqual(full_result.get().value().d.view(), expected.d.view()));
  EXPECT_TRUE(
      IsBitwiseEqual(row.get().value().d.view(), GetRow(expected.d, 9)));
}

TEST_F(ClientTest, ConcurrentUploadsSucceedWithSmallMemoryBudget) {
  daemon_ = Daemon::Start({"--memory-bytes", "16MiB"}).value();
  client_ = CreateClient(daemon_->address());
  const Tensor b = MakeRandomTensor({1024, 1536}, 8);
  std::vector<std::future<absl::StatusOr<MatmulResult>>> results(12);
  for (auto& result : results) {
    result = StartMatmul(client_, MakeRequest(GetRow(a_, 0), b.view()), {});
  }
  for (auto& result : results) {
    EXPECT_EQ(result.get().status(), absl::OkStatus());
  }
}

TEST_F(ClientTest, InvalidCallReportsCauseAndDoesNotFailConcurrentCalls) {
  float output_value = 0;
  const auto with_out = [&](MatmulRequest request) {
    request.out = {{DType::kF32, {1}}, &output_value};
    return request;
  };
  const std::pair<MatmulRequest, const char*> kTestCases[] = {
      {MakeRequest(GetRow(a_, 0), WeightRef{"\xff"}), "not UTF-8"},
      {MakeRequest(GetRow(a_, 0), WeightRef{std::string(2 << 20, 'x')}),
       "shorten"},
      {MakeRequest(GetRow(a_, 0), WeightRef{"missing"}), "missing"},
      {MakeRequest(a_.view(), WeightRef{"missing"}), "missing"},
      {MakeRequest(a_.view(), {}), "b is missing"},
      {MakeRequest({{DType::kBF16, {-1, 4}}}, w_.view()), "a.dims is [-1, 4]"},
      {MakeRequest({a_.spec()}, w_.view()), "its data is null"},
      {with_out(MakeSmallRequest()),
       "out is f32[1], but the result is f32[1, 96]"},
      {with_out(MakeLargeRequest()),
       "out is f32[1], but the result is f32[1500, 96]"}};
  for (const auto& [request, message] : kTestCases) {
    auto invalid_call = StartMatmul(client_, request, {});
    EXPECT_TRUE(client_.Matmul(MakeSmallRequest()).ok());
    EXPECT_THAT(invalid_call.get().status().ToString(), HasSubstr(message));
  }
}

// Returns a loopback port that is unused at the time of the call.
int FindFreePort() {
  sockaddr_in address = {.sin_family = AF_INET,
                         .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  const int socket_fd = socket(AF_INET, SOCK_STREAM, 0);
  EXPECT_EQ(bind(socket_fd, reinterpret_cast<sockaddr*>(&address), size), 0);
  getsockname(socket_fd, reinterpret_cast<sockaddr*>(&address), &size);
  close(socket_fd);
  return ntohs(address.sin_port);
}

TEST_F(ReplicasTest, UploadsLargeBToEachDaemonBehindProxy) {
  const std::string address = absl::StrCat("127.0.0.1:", FindFreePort());
  const std::string config = absl::StrFormat(
      "global\n maxconn 100\nlisten gemmd\n mode tcp\n balance roundrobin\n"
      " bind %s\n server first %s\n server second %s\n",
      address, first_daemon_->address(), second_daemon_->address());
  const e2e::Process proxy(
      {"haproxy", "-f", temporary_directory_.WriteFile("proxy", config)});
  const MatmulRequest request = MakeRequest(a_.view(), b_.view());

  const auto proxied = CreateClient(address).Matmul(request);

  ASSERT_TRUE(proxied.ok()) << proxied.status() << "; is haproxy installed?";
  EXPECT_TRUE(HasRunMatmul(first_daemon_) && HasRunMatmul(second_daemon_));
  const auto direct =
      CreateClient(first_daemon_->address()).Matmul(request).value();
  EXPECT_TRUE(IsBitwiseEqual(proxied->d.view(), direct.d.view()));
}

TEST_F(ReplicasTest, ClientReadsItsOwnWritesOnEveryReplica) {
  Client client = CreateClient(absl::StrCat("ipv4:", first_daemon_->address(),
                                            ",", second_daemon_->address()));
  int seed = 0;
  EXPECT_TRUE(e2e::WaitUntil([&] {
    const auto weight_info =
        client.Put("w", MakeRandomTensor({1024, 4}, ++seed).view()).value();
    const auto result =
        client.Matmul(MakeRequest(GetRow(a_, 0), WeightRef{"w"}));
    EXPECT_EQ(result.value().versions.b, weight_info.version);
    return HasRunMatmul(first_daemon_) && HasRunMatmul(second_daemon_);
  }));
}

}  // namespace
}  // namespace gemmd::client
