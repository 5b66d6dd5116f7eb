// Startup, reflection, metrics and shutdown of the daemon.

#include <csignal>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "google/protobuf/descriptor.pb.h"
#include "grpcpp/impl/rpc_method.h"
#include "standard/health.pb.h"
#include "standard/reflection.pb.h"
#include "tests/support/assertions.h"

namespace gemmd::e2e {
namespace {

using enum absl::StatusCode;
using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;
using grpc::reflection::v1::ServerReflectionRequest;
using grpc::reflection::v1::ServerReflectionResponse;
using ::testing::HasSubstr;

// A call to a method that has no generated stub.
template <typename Request, typename Response>
class GenericCall {
 public:
  GenericCall(const StubClient& client, const char* path,
              const Request& request)
      : stream_(grpc::internal::ClientReaderWriterFactory<Request, Response>::
                    Create(client.channel().get(),
                           {path, grpc::internal::RpcMethod::BIDI_STREAMING},
                           &context_)) {
    stream_->WriteLast(request, {});
  }
  ~GenericCall() { context_.TryCancel(); }

  absl::StatusOr<Response> ReadResponse() {
    Response response;
    if (stream_->Read(&response)) return response;
    return FromGrpc(stream_->Finish());
  }

 private:
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<Request, Response>> stream_;
};

using HealthCall = GenericCall<HealthCheckRequest, HealthCheckResponse>;

absl::StatusOr<HealthCheckResponse> CheckHealth(const StubClient& client,
                                                const std::string& service) {
  HealthCheckRequest request;
  request.set_service(service);
  return HealthCall(client, "/grpc.health.v1.Health/Check", request)
      .ReadResponse();
}

TEST(Startup, InvalidFlagsFailWithCause) {
  const auto running_daemon = StartDaemon();
  const std::pair<std::string, const char*> kTestCases[] = {
      {"--listen=" + running_daemon->address(), "the port is in use"},
      {"--metrics-listen=" + running_daemon->metrics_address(),
       "--metrics-listen: cannot listen"},
      {"--no-such-flag", "--no-such-flag"},
      {"--memory-bytes=lots", "--memory-bytes"},
      {"--weight-cache-bytes=512TiB", "536870912 MiB for weight cache"},
      {"--device=tpu", "use auto, cpu or cuda:N"},
      {"--device=cuda:99", "--device cuda:99: "},
      {"--load=/no/such.safetensors", "/no/such.safetensors"},
  };
  for (const auto& [flag, expected_message] : kTestCases) {
    const absl::Status status = Daemon::Start({flag}).status();
    EXPECT_THAT(status.ToString(),
                ::testing::ContainsRegex("exit status [12]:"))
        << flag;
    EXPECT_THAT(status.ToString(), HasSubstr(expected_message));
  }
}

// The checkpoint is a 1 TiB sparse file, which would take minutes to hash.
TEST(Startup, SigtermInterruptsCheckpointLoading) {
  const TemporaryDirectory directory;
  const std::string header = R"({"w":{"dtype":"F32","shape":[524288,524288],)"
                             R"("data_offsets":[0,1099511627776]}})";
  const uint64_t length = header.size();
  const std::string path = directory.WriteFile(
      "w.safetensors",
      std::string(reinterpret_cast<const char*>(&length), 8) + header);
  std::filesystem::resize_file(path, 8 + length + (uint64_t{1} << 40));
  Process daemon({GetBinaryPath("gemmd"), "--device=cpu",
                  "--metrics-listen=127.0.0.1:0", "--listen=127.0.0.1:0",
                  "--weights-dir", directory.GetPath("weights"), "--load",
                  path});
  ASSERT_TRUE(WaitUntil(
      [&] { return absl::StrContains(daemon.ReadStderr(), "computing on"); }));

  daemon.SendSignal(SIGTERM);

  EXPECT_EQ(daemon.ReadLine(), std::nullopt);
  EXPECT_EQ(daemon.WaitForExit(), 0);
}

TEST(Startup, AutoReportsSelectedDevice) {
  const auto daemon = StartDaemon({"--device=auto"});
  grpc::ClientContext context;
  v1::GetStatusResponse status;
  ASSERT_TRUE(StubClient(*daemon).stub().GetStatus(&context, {}, &status).ok());

  EXPECT_THAT(daemon->device(), ::testing::AnyOf("cpu", "cuda:0"));
  EXPECT_THAT(status.device(), ::testing::StartsWith(daemon->device()));
  EXPECT_EQ(status.memory().at("pinned").budget_bytes(), 256 << 20);
  EXPECT_EQ(status.limits().at("top_k"), 1024);
}

TEST(Reflection, ListsAndDescribesTheServices) {
  const auto daemon = StartDaemon();
  const StubClient client(*daemon);
  for (const char* path :
       {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"}) {
    ServerReflectionRequest request;
    const auto send_request = [&] {
      return GenericCall<ServerReflectionRequest, ServerReflectionResponse>(
                 client, path, request)
          .ReadResponse()
          .value();
    };
    request.set_list_services("");
    const auto services = send_request().list_services_response().service();
    EXPECT_GE(services.size(), 3);
    for (const auto& service : services) {
      request.set_file_containing_symbol(service.name());
      google::protobuf::FileDescriptorProto file;
      ASSERT_TRUE(file.ParseFromString(
          send_request().file_descriptor_response().file_descriptor_proto().at(
              0)));
      EXPECT_EQ(file.package() + "." + file.service(0).name(), service.name());
    }
    request.set_file_by_filename("absent.proto");
    EXPECT_EQ(send_request().error_response().error_code(), grpc::NOT_FOUND);
  }
}

TEST(Metrics, CountCallsAndKernelsWithoutClientDefinedLabels) {
  const auto daemon = StartDaemon();
  StubClient client(*daemon);
  v1::MatmulRequest request =
      MakeMatmulRequest(MakeRandomTensor({DType::kBF16, {1, 4096}}),
                        MakeRandomTensor({DType::kBF16, {4096, 64}}));
  request.set_split_k(8);
  ASSERT_TRUE(IsOk(client.Matmul(request)));
  EXPECT_TRUE(
      HasStatus(client.Matmul(MakeMatmulRequest(request.a(), "from-a-client")),
                kNotFound));
  EXPECT_TRUE(
      HasStatus(HealthCall(client, "/from-a-client/Method", {}).ReadResponse(),
                kUnimplemented, "does not serve"));
  ASSERT_TRUE(WaitUntilIdle(*daemon));

  EXPECT_TRUE(WaitForMetric(*daemon, "gemmd_calls_total", 1, R"(code="OK")"));
  EXPECT_TRUE(
      WaitForMetric(*daemon, "gemmd_calls_total", 1, R"(code="NOT_FOUND")"));
  EXPECT_EQ(daemon->GetMetric("gemmd_rpcs_total"), 3);
  EXPECT_EQ(daemon->GetMetric("gemmd_operations_total", "bf16"), 2 * 4096 * 64);
  EXPECT_EQ(daemon->GetMetric("gemmd_sent_bytes_total"), 64 * 2);
  EXPECT_EQ(daemon->GetMetric("gemmd_queue_duration_seconds_count"), 1);
  EXPECT_GT(
      daemon->GetMetric("gemmd_kernel_duration_seconds_sum", R"(stage="gemm")"),
      0);
  EXPECT_GT(daemon->GetMetric("gemmd_kernel_duration_seconds_sum",
                              R"(stage="reduce")"),
            0);
  EXPECT_THAT(daemon->SendHttpGet("/metrics").body,
              ::testing::Not(HasSubstr("from-a-client")));
}

TEST(Drain, ReportsUnreadyAndAcceptsCallsDuringDrainDelay) {
  const auto daemon = StartDaemon({"--drain-delay=600"});
  {
    StubClient client(*daemon);
    HealthCall watch(client, "/grpc.health.v1.Health/Watch", {});
    EXPECT_EQ(watch.ReadResponse().value().status(),
              HealthCheckResponse::SERVING);
    EXPECT_EQ(CheckHealth(client, "gemmd.v1.Gemm").value().status(),
              HealthCheckResponse::SERVING);
    EXPECT_TRUE(HasStatus(CheckHealth(client, "other.Service"), kNotFound));
    EXPECT_EQ(daemon->SendHttpGet("/readyz").status, 200);

    daemon->process().SendSignal(SIGTERM);

    EXPECT_EQ(watch.ReadResponse().value().status(),
              HealthCheckResponse::NOT_SERVING);
    EXPECT_EQ(daemon->SendHttpGet("/readyz").status, 503);
    EXPECT_EQ(daemon->SendHttpGet("/livez").status, 200);
    EXPECT_TRUE(
        IsOk(StubClient(*daemon).Matmul(MakeOuterProductRequest(2048))));

    daemon->process().SendSignal(SIGTERM);  // Ends the drain delay.
    EXPECT_TRUE(HasStatus(watch.ReadResponse(), kUnavailable, "stopping"));
  }
  EXPECT_EQ(daemon->process().WaitForExit(), 0);
}

TEST(Drain, CancelsOpenStreamAtDrainTimeout) {
  const auto daemon = StartDaemon({"--drain-timeout=0.2"});
  StubClient client(*daemon);
  const auto stream = client.OpenStream();
  ASSERT_TRUE(IsOk(stream->SendAndReceive(
      MakeStreamCall(1, MakeOuterProductRequest(2048)))));
  EXPECT_EQ(daemon->Stop(), 0);
  stream->ReadReplies(1);
  EXPECT_TRUE(HasStatus(stream->Finish(), kUnavailable));
}

// The client uses generated stubs with health checking, and does not retry.
TEST(Drain, RollingRestartUnderLoadFailsNoCall) {
  const TemporaryDirectory shared_directory;
  const std::string weights_flag =
      "--weights-dir=" + shared_directory.GetPath("weights");
  std::vector<std::unique_ptr<Daemon>> replicas;
  std::vector<std::string> addresses;
  while (replicas.size() < 3) {
    addresses.push_back(
        replicas.emplace_back(StartDaemon({weights_flag, "--drain-delay=600"}))
            ->address());
  }
  ASSERT_TRUE(
      IsOk(StubClient(*replicas[0])
               .PutWeight("w", MakeRandomTensor({DType::kF32, {64, 64}}))));
  grpc::ChannelArguments arguments;
  arguments.SetServiceConfigJSON(
      R"({"loadBalancingConfig": [{"round_robin": {}}],
                                     "healthCheckConfig": {"serviceName": ""}})");
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 100);
  StubClient client("ipv4:" + absl::StrJoin(addresses, ","), arguments);
  const v1::MatmulRequest request =
      MakeMatmulRequest(MakeRandomTensor({DType::kF32, {64}}), "w");
  std::vector<std::jthread> callers;
  while (callers.size() < 8) {
    callers.emplace_back([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        ASSERT_TRUE(IsOk(client.Matmul(request)));
      }
    });
  }

  for (int i = 0; i < 3; ++i) {
    ASSERT_TRUE(WaitForMetric(*replicas[i], "gemmd_calls_total", 100));
    replicas[i]->process().SendSignal(SIGTERM);
    // Waits until this replica receives no call while the next one serves 100.
    const auto get_call_count = [&](int replica) {
      return replicas[replica % 3]->GetMetric("gemmd_calls_total");
    };
    ASSERT_TRUE(WaitUntil([&] {
      const double initial_call_count = get_call_count(i);
      return WaitForMetric(*replicas[(i + 1) % 3], "gemmd_calls_total",
                           get_call_count(i + 1) + 100) &&
             get_call_count(i) == initial_call_count;
    }));
    EXPECT_EQ(replicas[i]->Stop(), 0);
    replicas[i] = StartDaemon({weights_flag, "--listen=" + addresses[i]});
    ASSERT_TRUE(WaitForMetric(*replicas[i], "gemmd_calls_total", 100));
  }
}

}  // namespace
}  // namespace gemmd::e2e
