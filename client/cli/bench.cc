// gemmctl bench: repeats one matmul from concurrent callers.

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstring>
#include <random>
#include <vector>

#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/load_generator.h"
#include "common/base/status_macros.h"
#include "common/tensor/convert.h"

namespace gemmd::cli {
namespace {

absl::StatusOr<Tensor> MakeRandomTensor(const TensorSpec& spec) {
  GEMMD_ASSIGN_OR_RETURN(Tensor small_integers,
                         Tensor::Allocate({DType::kI8, spec.dims}));
  std::minstd_rand random(std::random_device{}());
  std::generate_n(small_integers.data(), GetByteCount(small_integers.spec()),
                  [&] { return static_cast<std::byte>(random() % 9 - 4); });
  return ConvertTensor(small_integers.view(), spec.dtype);
}

// The first SIGINT stops the run gracefully, so that its weight is deleted.
std::atomic<bool> is_interrupted = false;
void InstallInterruptHandler() {
  std::signal(SIGINT, [](int) {
    is_interrupted = true;
    std::signal(SIGINT, SIG_DFL);
  });
}

void PrintReport(const Measurement& measurement, const BenchFlags& flags,
                 int64_t batch_size_sum) {
  absl::PrintF("calls: %d in %.2f s from %d callers\n", measurement.call_count,
               absl::ToDoubleSeconds(measurement.elapsed), flags.caller_count);
  absl::PrintF("throughput: %.0f calls/s, %.0f rows/s\n",
               measurement.calls_per_second(),
               measurement.calls_per_second() * static_cast<double>(flags.m));
  absl::PrintF("mean batch: %.1f\n",
               static_cast<double>(batch_size_sum) /
                   static_cast<double>(measurement.call_count));
  for (const double percent : {50.0, 90.0, 99.0, 99.9}) {
    absl::PrintF("p%g: %.0f us\n", percent,
                 absl::ToDoubleMicroseconds(
                     measurement.GetLatencyQuantile(percent / 100)));
  }
}

// Every result must be bitwise identical to that of an initial unbatched call.
absl::Status BenchmarkRequest(client::Client& client,
                              const client::MatmulRequest& request,
                              const BenchFlags& flags) {
  GEMMD_ASSIGN_OR_RETURN(const auto reference_result, client.Matmul(request));
  std::atomic<int64_t> batch_size_sum = 0;
  std::stop_source stop_source;
  std::vector<absl::StatusOr<client::MatmulResult>> results(flags.caller_count);
  const auto verify_result = [&](int caller_index) {
    if (is_interrupted) stop_source.request_stop();
    const auto result = std::move(results[caller_index]);
    batch_size_sum += result->batch_size;
    if (result->versions.b != reference_result.versions.b ||
        std::memcmp(result->d.data(), reference_result.d.data(),
                    GetByteCount(reference_result.d.spec())) == 0) {
      return absl::OkStatus();
    }
    return absl::DataLossError(
        "identical requests returned different results; check whether the "
        "replicas have different devices");
  };
  const auto start_call = [&](int caller_index, RequestDriver::Done done) {
    client.MatmulAsync(request, {},
                       [&, caller_index, done = std::move(done)](auto result) {
                         results[caller_index] = std::move(result);
                         done(results[caller_index].status());
                       });
  };
  GEMMD_ASSIGN_OR_RETURN(
      const Measurement measurement,
      RunLoad({flags.caller_count, absl::Seconds(flags.seconds),
               stop_source.get_token()},
              {.start = start_call, .check = verify_result}));
  PrintReport(measurement, flags, batch_size_sum);
  return absl::OkStatus();
}

absl::Status BenchmarkOperand(client::Client& client, client::Operand b,
                              const TensorSpec& spec, const BenchFlags& flags) {
  if (spec.dims.size() != 2) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--weight is %s, but must be a matrix", ToString(spec)));
  }
  const int64_t k = spec.dims[flags.options.trans_b ? 1 : 0];
  GEMMD_ASSIGN_OR_RETURN(const Tensor a,
                         MakeRandomTensor({spec.dtype, {flags.m, k}}));
  return BenchmarkRequest(
      client, {.a = a.view(), .b = std::move(b), .options = flags.options},
      flags);
}

}  // namespace

absl::Status RunBenchCommand(client::Client& client, const BenchFlags& flags) {
  InstallInterruptHandler();
  if (!flags.weight.empty()) {
    const client::WeightRef weight = {flags.weight};
    GEMMD_ASSIGN_OR_RETURN(const auto info, client.Describe(weight));
    return BenchmarkOperand(client, weight, info.spec, flags);
  }
  const TensorSpec spec = {
      flags.dtype.value_or(DType::kBF16),
      flags.options.trans_b ? Dims{flags.n, flags.k} : Dims{flags.k, flags.n}};
  GEMMD_ASSIGN_OR_RETURN(const Tensor b, MakeRandomTensor(spec));
  if (flags.send_b) return BenchmarkOperand(client, b.view(), spec, flags);

  const std::string name =
      absl::StrFormat("gemmctl-bench-%08x", std::random_device{}());
  GEMMD_RETURN_IF_ERROR(
      client.Put(name, b.view(), client::IfExists::kFail).status());
  absl::Status status =
      BenchmarkOperand(client, client::WeightRef{name}, spec, flags);
  status.Update(client.Delete(name));
  return status;
}

}  // namespace gemmd::cli
