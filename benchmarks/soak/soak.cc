// Soak test: runs the gemmd in this executable's directory under mixed calls,
// reconnects, cancellations and weight updates. Fails on an incorrect result,
// an error or memory growth.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <atomic>
#include <latch>
#include <random>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "benchmarks/soak/model.h"
#include "client/cpp/client.h"
#include "common/base/clock.h"
#include "common/rpc/messages.h"
#include "common/rpc/status.h"
#include "gemmd/v1/gemmd.grpc.pb.h"
#include "grpcpp/create_channel.h"
#include "tests/support/daemon.h"

namespace gemmd::soak {
namespace {

constexpr Layer kLayers[] = {
    {DType::kBF16, 256, 512, true},    {DType::kBF16, 256, 512, true},
    {DType::kF16, 130, 333, false},    {DType::kF32, 64, 256, true},
    {DType::kI8, 192, 384, true},      {DType::kF8E4M3, 128, 256, false},
    {DType::kF64, 48, 100, false},     {DType::kBF16, 16, 4096, true},
    {DType::kBF16, 1024, 1024, false}, {DType::kF16, 1024, 1024, true}};

// The last two layers are used rarely, and the weight cache fits only one of
// them.
constexpr int kRareLayerCount = 2;
constexpr char kCacheBytes[] = "4194304";

constexpr int kCallsPerBurst = 128;  // In flight per caller.
constexpr int kBurstsPerConnection = 40;
constexpr int kStageCount = 10;

struct Counters {
  std::atomic<int64_t> call_count = 0;
  std::atomic<int64_t> cancellation_count = 0;
  std::atomic<int64_t> weight_update_count = 0;
  std::atomic<int64_t> connection_count = 0;
  std::atomic<int64_t> error_count = 0;
  std::atomic<int64_t> mismatch_count = 0;
};

// Issues one thread's calls, through its own Client and generated stub.
class Caller {
 public:
  Caller(const std::string& address, const std::vector<Model>& models,
         Counters& counters)
      : models_(models),
        counters_(counters),
        generator_(++counters.connection_count),
        client_(client::Client::Create({.server = address, .connections = 2})
                    .value()),
        stub_(v1::Gemm::NewStub(grpc::CreateChannel(
            address, grpc::InsecureChannelCredentials()))) {}

  void RunBurst() {
    std::latch pending_calls(kCallsPerBurst);
    std::stop_source stop;
    for (int i = 0; i < kCallsPerBurst; ++i) {
      StartAsyncCall(stop.get_token(), pending_calls);
    }
    stop.request_stop();
    RunUnaryCall();
    if (SampleOneIn(10)) UpdateWeight();
    pending_calls.wait();
  }

 private:
  int64_t SampleBelow(int64_t limit) {
    return static_cast<int64_t>(generator_() % limit);
  }
  bool SampleOneIn(int64_t denominator) {
    return SampleBelow(denominator) == 0;
  }

  const Model& SampleModel() {
    return models_[SampleBelow(std::ssize(models_) -
                               (SampleOneIn(200) ? 0 : kRareLayerCount))];
  }

  void StartAsyncCall(const std::stop_token& stop, std::latch& pending_calls) {
    const Model& model = SampleModel();
    const int64_t seed = SampleBelow(1000);
    const int64_t row_count =
        1 + SampleBelow(SampleOneIn(5000) ? Model::kMaxRowCount
                        : SampleOneIn(20) ? 64
                                          : 2);
    client::MatmulRequest request = model.MakeRequest(seed, row_count);
    std::string inline_b_version;  // Empty unless B is inline.
    if (SampleOneIn(100)) {
      request.b = model.weight(0);
      inline_b_version = model.hash(0);
    }
    if (request.options.out_dtype && SampleOneIn(10)) request.options.top_k = 1;
    client::CallOptions options;
    if (SampleOneIn(50)) options.stop = stop;
    if (SampleOneIn(100)) {
      options.timeout = absl::Microseconds(SampleBelow(2000));
    }
    const bool may_be_cancelled =
        options.timeout || options.stop.stop_possible();
    client_.MatmulAsync(
        std::move(request), options,
        [=, this, &model, &pending_calls](auto result) {
          const absl::Status& status = result.status();
          if (may_be_cancelled &&
              (IsCancelled(status) || IsDeadlineExceeded(status))) {
            ++counters_.cancellation_count;
          } else if (RecordStatus(status)) {
            RecordVerification(model.IsResultCorrect(
                seed, row_count, inline_b_version + result->versions.b,
                result->d.view()));
          }
          ++counters_.call_count;
          pending_calls.count_down();
        });
  }

  void RunUnaryCall() {
    const Model& model = SampleModel();
    const int64_t seed = SampleBelow(1000);
    const client::MatmulRequest call = model.MakeRequest(seed, 1);
    v1::MatmulRequest request;
    WriteOptions(call.options, request);
    WriteSpec(call.a.spec, *request.mutable_a());
    request.mutable_a()->mutable_data()->assign(
        static_cast<const char*>(call.a.data), GetByteCount(call.a.spec));
    request.mutable_b()->mutable_weight()->set_name(model.name());
    grpc::ClientContext context;
    v1::MatmulResponse response;
    ++counters_.call_count;
    if (!RecordStatus(FromGrpc(stub_->Matmul(&context, request, &response)))) {
      return;
    }
    RecordVerification(model.IsResultCorrect(
        seed, 1, response.b_version(),
        {ReadSpec("d", response.d()).value(), response.d().data().data()}));
  }

  void UpdateWeight() {
    const Model& model = SampleModel();
    const auto version = static_cast<int>(SampleBelow(Model::kVersionCount));
    counters_.weight_update_count +=
        RecordStatus(client_.Put(model.name(), model.weight(version)).status());
  }

  bool RecordStatus(const absl::Status& status) {
    if (!status.ok() && ++counters_.error_count <= 10) {
      absl::FPrintF(stderr, "%s\n", status.ToString());
    }
    return status.ok();
  }

  void RecordVerification(bool is_correct) {
    counters_.mismatch_count += is_correct ? 0 : 1;
  }

  const std::vector<Model>& models_;
  Counters& counters_;
  std::mt19937 generator_;
  client::Client client_;
  std::unique_ptr<v1::Gemm::Stub> stub_;
};

std::vector<Model> PutModels(const std::string& address) {
  auto client = client::Client::Create({.server = address}).value();
  std::vector<Model> models;
  for (const Layer& layer : kLayers) {
    Model& model = models.emplace_back(static_cast<int>(models.size()), layer);
    for (int version = 0; version < Model::kVersionCount; ++version) {
      model.AddVersionHash(
          client.Put(model.name(), model.weight(version)).value().version);
    }
  }
  return models;
}

struct Flags {
  int64_t call_count = 10'000'000;
  int caller_count = 8;
  std::string device = "auto";
};

int RunSoakTest(const Flags& flags) {
  const auto daemon =
      e2e::Daemon::Start({"--device", flags.device, "--weight-cache-bytes",
                          kCacheBytes, "--weights-grace", "30"})
          .value();
  const std::vector<Model> models = PutModels(daemon->address());
  Counters counters;
  std::vector<int64_t> rss_mib;
  const TimePoint start_time = GetSteadyTime();
  absl::PrintF(
      "device,seconds,calls,cancelled,swaps,connects,evictions,failed,"
      "wrong,resident_mib\n");
  for (int stage = 1; stage <= kStageCount && counters.error_count == 0;
       ++stage) {
    const auto should_continue = [&] {
      return counters.call_count < flags.call_count * stage / kStageCount &&
             counters.error_count == 0;
    };
    std::vector<std::jthread> caller_threads(flags.caller_count);
    for (std::jthread& thread : caller_threads) {
      thread = std::jthread([&] {
        while (should_continue()) {
          Caller caller(daemon->address(), models, counters);
          for (int i = 0; i < kBurstsPerConnection && should_continue(); ++i) {
            caller.RunBurst();
          }
        }
      });
    }
    caller_threads.clear();
    rss_mib.push_back(daemon->process().GetMemoryBytes("VmRSS") >> 20);
    absl::PrintF("%s,%.0f,%d,%d,%d,%d,%.0f,%d,%d,%d\n", daemon->device(),
                 absl::ToDoubleSeconds(GetSteadyTime() - start_time),
                 counters.call_count.load(), counters.cancellation_count.load(),
                 counters.weight_update_count.load(),
                 counters.connection_count.load(),
                 daemon->GetMetric("gemmd_weight_cache_evictions_total"),
                 counters.error_count.load(), counters.mismatch_count.load(),
                 rss_mib.back());
    std::fflush(stdout);
  }
  // The first half warms up the allocator and the pools.
  const int64_t midpoint_rss_mib = rss_mib[(rss_mib.size() - 1) / 2];
  const bool is_rss_stable =
      rss_mib.back() <= midpoint_rss_mib + midpoint_rss_mib / 10 + 32;
  if (!is_rss_stable) {
    absl::FPrintF(stderr, "the daemon's RSS grew from %d MiB to %d MiB\n",
                  midpoint_rss_mib, rss_mib.back());
  }
  if (counters.error_count > 0) {
    absl::FPrintF(stderr, "%s", daemon->process().ReadStderr());
  }
  return is_rss_stable && counters.error_count + counters.mismatch_count == 0
             ? daemon->Stop()
             : 1;
}

}  // namespace
}  // namespace gemmd::soak

int main(int argc, char** argv) {
  gemmd::soak::Flags flags;
  CLI::App app("Checks every result of a long, mixed load on gemmd");
  app.add_option("--calls", flags.call_count)->check(CLI::PositiveNumber);
  app.add_option("--callers", flags.caller_count)->check(CLI::PositiveNumber);
  app.add_option("--device", flags.device, "auto, cpu or cuda:0");
  CLI11_PARSE(app, argc, argv);
  return gemmd::soak::RunSoakTest(flags);
}
