#include "benchmarks/service/workloads.h"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "benchmarks/service/background_load.h"
#include "benchmarks/service/idle_connections.h"
#include "benchmarks/service/poisson_workload.h"
#include "benchmarks/service/request_drivers.h"
#include "benchmarks/service/sweep_workload.h"
#include "client/cpp/internal/multiplexed_stream.h"
#include "client/cpp/internal/request_splitter.h"
#include "common/base/integer_math.h"
#include "common/base/status_macros.h"

namespace gemmd::bench {
namespace {

using cli::RequestDriver;

enum class Metric : uint8_t {
  kThroughput,
  kMedianLatency,
  kP99Latency,
  kLatencyAfterIdle
};
enum class WorkloadKind : uint8_t {
  kLibrary,
  kStubClient,
  kInlineB,
  kMixed,
  kMixedPaced,
  kIdleConnections,
  kTopK
};

// B is bf16, [n, k].
struct Workload {
  const char* name;
  Metric metric;
  int caller_count;
  int64_t m, n, k;
  WorkloadKind kind = WorkloadKind::kLibrary;
  int weight_count = 1;
  int stub_connection_count = 0;  // If 0, each of kStubConnectionCounts.
};

std::vector<Workload> MakeWorkloads(int64_t size) {
  using enum Metric;
  const int64_t table_row_count = 1'000'000 * size / 4096;
  const int64_t table_column_count = 768 * size / 4096;
  return {
      {"one_caller", kMedianLatency, 1, 1, size, size},
      {"unary_128", kThroughput, 128, 1, size, size, WorkloadKind::kStubClient},
      {"pipelined", kThroughput, 1024, 1, size, size},
      {"many_weights", kThroughput, 1024, 1, size / 4, size / 4,
       WorkloadKind::kLibrary, 256},
      {"rows_64", kThroughput, 16, 64, size, size},
      {"rows_4096", kMedianLatency, 1, size, size, size},
      {"both_inline", kMedianLatency, 1, size, size, size,
       WorkloadKind::kInlineB},
      {"mixed", kP99Latency, 1, 1, size, size, WorkloadKind::kMixed},
      {"top_k", kThroughput, 256, 1, table_row_count, table_column_count,
       WorkloadKind::kTopK},
      {"after_idle", kLatencyAfterIdle, 1, 1, size, size},
      {"mixed_unloaded", kP99Latency, 1, 1, size, size},
      {"mixed_paced", kP99Latency, 1, 1, size, size, WorkloadKind::kMixedPaced},
      {"unary_128_one_connection", kThroughput, 128, 1, size, size,
       WorkloadKind::kStubClient, 1, 1},
      {"idle_connections", kMedianLatency, 1, 1, size, size,
       WorkloadKind::kIdleConnections}};
}

struct WorkloadResult {
  double value = 0;  // Calls per second, or latency in microseconds.
  double calls_per_cpu_second = 0;
  double background_calls_per_second = 0;
};

absl::StatusOr<LoadSpec> MakeLoadSpec(const Workload& workload) {
  LoadSpec load_spec = {.caller_count = workload.caller_count};
  for (int i = 0; i < workload.weight_count; ++i) {
    GEMMD_ASSIGN_OR_RETURN(
        load_spec.problems.emplace_back(),
        MakeMatmulProblem({DType::kBF16, workload.m, workload.n, workload.k},
                          i));
    if (workload.kind == WorkloadKind::kInlineB) continue;
    load_spec.weight_names.push_back(
        absl::StrFormat("%dx%d.%d", workload.n, workload.k, i));
  }
  return load_spec;
}

// Runs one workload against each server sequentially.
class WorkloadRunner {
 public:
  WorkloadRunner(const Workload& workload, const BenchmarkConfig& config)
      : workload_(workload), config_(config) {}

  absl::StatusOr<CsvRows> MeasureAllRepeats() {
    GEMMD_RETURN_IF_ERROR(PrepareWeights());
    return MeasureRepeats(config_.repeat_count,
                          [this] { return MeasureAllServers(); });
  }

 private:
  absl::StatusOr<CsvRows> MeasureAllServers() {
    if (workload_.metric == Metric::kLatencyAfterIdle) {
      return MeasureAfterIdle();
    }
    if (workload_.kind == WorkloadKind::kIdleConnections) {
      return MeasureIdleConnections();
    }
    if (workload_.kind == WorkloadKind::kMixedPaced) return MeasureMixedPaced();
    GEMMD_ASSIGN_OR_RETURN(const WorkloadResult gemmd_result, MeasureGemmd());
    GEMMD_ASSIGN_OR_RETURN(const WorkloadResult baseline_result,
                           MeasureBaseline());
    GEMMD_ASSIGN_OR_RETURN(const WorkloadResult echo_result, MeasureEcho());
    return MakeRows(gemmd_result, baseline_result, echo_result);
  }

  bool HasBackgroundLoad() const {
    return workload_.kind == WorkloadKind::kMixed ||
           workload_.kind == WorkloadKind::kMixedPaced;
  }

  CsvRows MakeRows(const WorkloadResult& gemmd_result,
                   const WorkloadResult& baseline_result,
                   const WorkloadResult& echo_result) const {
    const auto make_row = [&](const char* suffix, const char* unit,
                              double WorkloadResult::* field) {
      return MakeCsvRow(
          absl::StrCat(workload_.name, suffix), unit,
          {gemmd_result.*field, baseline_result.*field, echo_result.*field});
    };
    const bool is_throughput = workload_.metric == Metric::kThroughput;
    CsvRows rows = {
        make_row("", is_throughput ? "calls/s" : "us", &WorkloadResult::value)};
    if (is_throughput) {
      rows.push_back(make_row("_cpu", "calls/cpu-s",
                              &WorkloadResult::calls_per_cpu_second));
    }
    if (HasBackgroundLoad()) {
      rows.push_back(make_row("_heavy", "calls/s",
                              &WorkloadResult::background_calls_per_second));
    }
    return rows;
  }

  // The baseline runs first, because it sets the rate of gemmd's background
  // load.
  absl::StatusOr<CsvRows> MeasureMixedPaced() {
    GEMMD_ASSIGN_OR_RETURN(const WorkloadResult baseline_result,
                           MeasureBaseline());
    GEMMD_ASSIGN_OR_RETURN(
        const WorkloadResult gemmd_result,
        MeasureGemmd(1 / baseline_result.background_calls_per_second));
    GEMMD_ASSIGN_OR_RETURN(const WorkloadResult echo_result, MeasureEcho());
    return MakeRows(gemmd_result, baseline_result, echo_result);
  }

  absl::StatusOr<CsvRows> MeasureIdleConnections() {
    const std::array servers = {&config_.gemmd_server,
                                &config_.baseline_server};
    CsvValues reference_us = {}, latency_us = {}, relative_percent = {};
    for (size_t i = 0; i < servers.size(); ++i) {
      const auto measure_latency = [&]() -> absl::StatusOr<double> {
        GEMMD_ASSIGN_OR_RETURN(const WorkloadResult result,
                               i == 0 ? MeasureGemmd() : MeasureBaseline());
        return result.value;
      };
      GEMMD_ASSIGN_OR_RETURN(reference_us[i], measure_latency());
      GEMMD_ASSIGN_OR_RETURN(
          latency_us[i],
          MeasureWithIdleConnections(*servers[i], config_.idle_connection_count,
                                     measure_latency));
      relative_percent[i] = 100 * latency_us[i] / reference_us[i];
    }
    const std::string name = workload_.name;
    return CsvRows{MakeCsvRow(name, "us", latency_us),
                   MakeCsvRow(name + "_none", "us", reference_us),
                   MakeCsvRow(name + "_relative", "%", relative_percent)};
  }

  absl::Status PrepareWeights() {
    GEMMD_ASSIGN_OR_RETURN(load_spec_, MakeLoadSpec(workload_));
    GEMMD_RETURN_IF_ERROR(PutWeights(load_spec_, config_.gemmd_server));
    if (workload_.kind == WorkloadKind::kTopK) return absl::OkStatus();
    return PutWeights(load_spec_, config_.baseline_server);
  }

  // The three servers are idle concurrently, each with one connected client.
  absl::StatusOr<CsvRows> MeasureAfterIdle() const {
    constexpr double kIdleSeconds = 10;
    const std::array pids = {config_.gemmd_server.pid,
                             config_.baseline_server.pid,
                             config_.echo_server.pid};
    const std::array drivers = {
        CreateLibraryDriver(config_.gemmd_server.options, load_spec_,
                            {.is_blocking = true}),
        CreateStubDriver(MakeClientOptions(1, config_.baseline_server),
                         load_spec_, ResponseKind::kMatmul),
        CreateStubDriver(MakeClientOptions(1, config_.echo_server), load_spec_,
                         ResponseKind::kEcho)};
    for (const auto& driver : drivers) {
      GEMMD_RETURN_IF_ERROR(driver.status());
      GEMMD_RETURN_IF_ERROR(cli::RunLoad({1, duration_ / 4}, *driver).status());
    }
    CsvValues initial_cpu_seconds, idle_cpu_percent, latency_us;
    std::transform(pids.begin(), pids.end(), initial_cpu_seconds.begin(),
                   GetCpuSeconds);
    absl::SleepFor(absl::Seconds(kIdleSeconds));
    for (size_t i = 0; i < pids.size(); ++i) {
      idle_cpu_percent[i] = 100 *
                            (GetCpuSeconds(pids[i]) - initial_cpu_seconds[i]) /
                            kIdleSeconds;
      GEMMD_ASSIGN_OR_RETURN(const auto single_call,
                             cli::RunLoad({}, *drivers[i]));
      latency_us[i] =
          absl::ToDoubleMicroseconds(single_call.GetLatencyQuantile(1));
    }
    return CsvRows{MakeCsvRow(workload_.name, "us", latency_us),
                   MakeCsvRow(absl::StrCat(workload_.name, "_cpu"),
                              "% of a core", idle_cpu_percent)};
  }

  absl::StatusOr<WorkloadResult> MeasureGemmd(
      double background_period_seconds = 0) {
    const ServerEndpoint& server = config_.gemmd_server;
    if (workload_.kind == WorkloadKind::kStubClient) {
      return MeasureBestStubConfig(server, ResponseKind::kMatmul);
    }
    const LibraryDriverOptions driver_options = {
        .is_blocking = workload_.caller_count <= 16,
        .top_k = workload_.kind == WorkloadKind::kTopK ? 10 : 0};
    const auto driver =
        CreateLibraryDriver(server.options, load_spec_, driver_options);
    if (!HasBackgroundLoad()) {
      return MeasureLoad(server, driver);
    }
    return MeasureWithBackgroundLoad(
        {server.options, 2 * config_.size, true, background_period_seconds},
        server, driver);
  }

  // For top_k, the baseline is gemmd returning the full result.
  absl::StatusOr<WorkloadResult> MeasureBaseline() {
    if (workload_.kind == WorkloadKind::kTopK) {
      return MeasureLoad(
          config_.gemmd_server,
          CreateLibraryDriver(config_.gemmd_server.options, load_spec_, {}));
    }
    const ServerEndpoint& server = config_.baseline_server;
    if (!HasBackgroundLoad()) {
      return MeasureBestStubConfig(server, ResponseKind::kMatmul);
    }
    return MeasureWithBackgroundLoad(
        {MakeClientOptions(1, server), 2 * config_.size, false}, server,
        CreateStubDriver(MakeClientOptions(1, server), load_spec_,
                         ResponseKind::kMatmul));
  }

  // Coalesces and chunks messages as the client library does. Runs without
  // background load.
  absl::StatusOr<WorkloadResult> MeasureEcho() {
    const ServerEndpoint& server = config_.echo_server;
    if (workload_.kind == WorkloadKind::kStubClient) {
      return MeasureBestStubConfig(server, ResponseKind::kEcho);
    }
    constexpr int kConnectionCount = 8;
    const MatmulProblem& problem = load_spec_.problems[0];
    const int64_t a_bytes = GetByteCount(problem.a.spec());
    const auto calls_per_message = static_cast<int>(std::max<int64_t>(
        1, std::min<int64_t>(client::kCoalescedMessageBytes / a_bytes,
                             workload_.caller_count / 32)));
    const int64_t message_bytes =
        std::min(calls_per_message * a_bytes, client::kRowChunkBytes);
    const int64_t b_bytes = workload_.kind == WorkloadKind::kInlineB
                                ? GetByteCount(problem.b.spec())
                                : 0;
    const EchoLoadSpec echo_spec = {
        .caller_count = workload_.caller_count / calls_per_message,
        .message_bytes = message_bytes,
        .echoed_message_count = CeilDiv(a_bytes, message_bytes),
        .one_way_message_count = b_bytes / message_bytes};
    GEMMD_ASSIGN_OR_RETURN(
        const WorkloadResult result,
        MeasureLoad(server,
                    CreateEchoDriver(
                        MakeClientOptions(kConnectionCount, server), echo_spec),
                    echo_spec.caller_count));
    return WorkloadResult{result.value * calls_per_message,
                          result.calls_per_cpu_second * calls_per_message};
  }

  // Returns the best result over the connection counts.
  absl::StatusOr<WorkloadResult> MeasureBestStubConfig(
      const ServerEndpoint& server, ResponseKind response_kind) {
    const auto measure = [&](int connection_count) {
      return MeasureLoad(
          server, CreateStubDriver(MakeClientOptions(connection_count, server),
                                   load_spec_, response_kind));
    };
    if (workload_.stub_connection_count > 0) {
      return measure(workload_.stub_connection_count);
    }
    WorkloadResult best_result;
    for (const int requested_count : kStubConnectionCounts) {
      const int connection_count =
          std::min(requested_count, workload_.caller_count);
      GEMMD_ASSIGN_OR_RETURN(const WorkloadResult result,
                             measure(connection_count));
      if (result.value > best_result.value) best_result = result;
      if (connection_count == workload_.caller_count) break;
    }
    return best_result;
  }

  // Measures for at least the duration of one background call. A paced
  // load is measured for a whole number of its periods.
  absl::StatusOr<WorkloadResult> MeasureWithBackgroundLoad(
      BackgroundLoadSpec background_load, const ServerEndpoint& server,
      const absl::StatusOr<RequestDriver>& driver) {
    background_load.measurement_seconds =
        absl::ToDoubleSeconds(config_.duration);
    BackgroundLoadProcess background_process(background_load);
    GEMMD_ASSIGN_OR_RETURN(const absl::Duration warmup_duration,
                           background_process.WaitForWarmup());
    duration_ = std::max(config_.duration, warmup_duration);
    if (background_load.period_seconds > 0) {
      duration_ =
          absl::Ceil(duration_, absl::Seconds(background_load.period_seconds));
    }
    GEMMD_ASSIGN_OR_RETURN(WorkloadResult result, MeasureLoad(server, driver));
    duration_ = config_.duration;
    GEMMD_ASSIGN_OR_RETURN(result.background_calls_per_second,
                           background_process.StopLoad());
    return result;
  }

  absl::StatusOr<WorkloadResult> MeasureLoad(
      const ServerEndpoint& server, const absl::StatusOr<RequestDriver>& driver,
      std::optional<int> caller_count_override = {}) const {
    GEMMD_RETURN_IF_ERROR(driver.status());
    const int caller_count =
        caller_count_override.value_or(workload_.caller_count);
    GEMMD_RETURN_IF_ERROR(
        cli::RunLoad({caller_count, duration_ / 4}, *driver).status());
    const double initial_cpu_seconds = GetCpuSeconds(server.pid);
    GEMMD_ASSIGN_OR_RETURN(const cli::Measurement measurement,
                           cli::RunLoad({caller_count, duration_}, *driver));
    const double cpu_seconds = GetCpuSeconds(server.pid) - initial_cpu_seconds;
    const absl::Duration latency = measurement.GetLatencyQuantile(
        workload_.metric == Metric::kP99Latency ? 0.99 : 0.5);
    return WorkloadResult{
        workload_.metric == Metric::kThroughput
            ? measurement.calls_per_second()
            : absl::ToDoubleMicroseconds(latency),
        static_cast<double>(measurement.call_count) / cpu_seconds};
  }

  const Workload& workload_;
  const BenchmarkConfig& config_;
  absl::Duration duration_ = config_.duration;
  LoadSpec load_spec_;
};

}  // namespace

std::vector<std::string> GetWorkloadNames() {
  std::vector<std::string> names;
  for (const Workload& row : MakeWorkloads(0)) names.emplace_back(row.name);
  names.insert(names.end(), {"sweep", "poisson"});
  return names;
}

absl::StatusOr<CsvRows> MeasureWorkload(const std::string& name,
                                        const BenchmarkConfig& config) {
  if (name == "sweep") return MeasureSweep(config);
  if (name == "poisson") return MeasurePoisson(config);
  for (const Workload& workload : MakeWorkloads(config.size)) {
    if (workload.name == name) {
      return WorkloadRunner(workload, config).MeasureAllRepeats();
    }
  }
  return absl::NotFoundError(absl::StrCat("unknown workload: ", name));
}

}  // namespace gemmd::bench
