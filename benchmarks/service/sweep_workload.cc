#include "benchmarks/service/sweep_workload.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "benchmarks/service/quantiles.h"
#include "benchmarks/service/tcp_echo.h"
#include "common/base/clock.h"
#include "common/base/status_macros.h"

namespace gemmd::bench {
namespace {

// Consecutive calls of one caller. The phase ends when both `duration` and
// `min_call_count` are reached.
struct SweepPhase {
  int idle_ms = 0;  // Before each call.
  absl::Duration duration;
  size_t min_call_count = 5;
};

struct SweepPoint {
  double latency_us = 0;  // The median, like device_time_us.
  double device_time_us = 0;
  double server_cpu_percent = 0;
  double client_cpu_percent = 0;
};

enum SweepTarget : uint8_t {
  kGemmdLibrary,
  kGemmdStub,
  kBaselineStub,
  kTcpEcho,
  kSweepTargetCount
};

// Indexed by SweepTarget, and then by phase.
using SweepPoints = std::array<std::vector<SweepPoint>, kSweepTargetCount>;

// The caller sleeps in the driver's `check`, on the thread that receives the
// result, so that the idle time adds no thread handoff to an asynchronous
// driver. The first call has no idle time before it, and is not recorded. The
// driver writes each call's device time to `device_time`.
absl::StatusOr<SweepPoint> MeasurePhase(const SweepPhase& phase,
                                        const cli::RequestDriver& driver,
                                        pid_t server_pid,
                                        const absl::Duration& device_time) {
  std::vector<double> latencies_us, device_times_us;
  std::stop_source stop_source;
  const double initial_server_seconds = GetCpuSeconds(server_pid);
  const double initial_client_seconds = GetCpuSeconds(getpid());
  const TimePoint phase_start_time = GetSteadyTime();
  TimePoint call_start_time = TimePoint::Min();
  cli::RequestDriver recording_driver = driver;
  recording_driver.check = [&](int caller_index) -> absl::Status {
    const TimePoint now = GetSteadyTime();
    GEMMD_RETURN_IF_ERROR(driver.check(caller_index));
    if (call_start_time != TimePoint::Min()) {
      latencies_us.push_back(absl::ToDoubleMicroseconds(now - call_start_time));
      device_times_us.push_back(absl::ToDoubleMicroseconds(device_time));
    }
    if (latencies_us.size() >= phase.min_call_count &&
        now - phase_start_time >= phase.duration) {
      stop_source.request_stop();
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(phase.idle_ms));
    }
    call_start_time = GetSteadyTime();
    return absl::OkStatus();
  };
  GEMMD_ASSIGN_OR_RETURN(
      const cli::Measurement measurement,
      cli::RunLoad({1, absl::InfiniteDuration(), stop_source.get_token()},
                   recording_driver));
  const double percent_per_second =
      100 / absl::ToDoubleSeconds(measurement.elapsed);
  return SweepPoint{
      ComputeMedian(latencies_us), ComputeMedian(device_times_us),
      (GetCpuSeconds(server_pid) - initial_server_seconds) * percent_per_second,
      (GetCpuSeconds(getpid()) - initial_client_seconds) * percent_per_second};
}

absl::StatusOr<cli::RequestDriver> CreateSweepDriver(
    SweepTarget target, const ServerEndpoint& server, const LoadSpec& load_spec,
    absl::Duration& device_time) {
  if (target == kGemmdLibrary) {
    return CreateLibraryDriver(
        server.options, load_spec,
        {.is_blocking = true, .device_time = &device_time});
  }
  if (target == kTcpEcho) {
    // A and D have the same size, because n equals k.
    return CreateTcpEchoDriver(server.options.server, load_spec.problems[0].a);
  }
  return CreateStubDriver(MakeClientOptions(1, server), load_spec,
                          ResponseKind::kMatmul);
}

// Only one driver exists at a time, because the idle threads of another would
// share gRPC's poller and count in the client's CPU time.
absl::StatusOr<SweepPoints> MeasureTargets(
    const BenchmarkConfig& config, const LoadSpec& load_spec,
    const std::vector<SweepPhase>& phases) {
  const std::array servers = {&config.gemmd_server, &config.gemmd_server,
                              &config.baseline_server, &config.tcp_server};
  const SweepPhase warmup = {0, config.duration / 16, 2};
  SweepPoints points;
  for (const SweepTarget target :
       {kGemmdLibrary, kGemmdStub, kBaselineStub, kTcpEcho}) {
    const ServerEndpoint& server = *servers[target];
    absl::Duration device_time;
    GEMMD_ASSIGN_OR_RETURN(
        const cli::RequestDriver driver,
        CreateSweepDriver(target, server, load_spec, device_time));
    GEMMD_RETURN_IF_ERROR(
        MeasurePhase(warmup, driver, server.pid, device_time).status());
    for (const SweepPhase& phase : phases) {
      GEMMD_ASSIGN_OR_RETURN(
          points[target].emplace_back(),
          MeasurePhase(phase, driver, server.pid, device_time));
    }
  }
  return points;
}

// Appends the row `name` for the C++ client, and NAME_stub for generated stubs.
void AppendClientRows(const std::string& name, const std::string& unit,
                      const std::function<double(SweepTarget)>& get_value,
                      CsvRows& rows) {
  for (const SweepTarget target : {kGemmdLibrary, kGemmdStub}) {
    rows.push_back(MakeCsvRow(
        target == kGemmdStub ? name + "_stub" : name, unit,
        {get_value(target), get_value(kBaselineStub), get_value(kTcpEcho)}));
  }
}

absl::Status AppendLatencyRows(const BenchmarkConfig& config,
                               const LoadSpec& load_spec, CsvRows& rows) {
  const std::vector<SweepPhase> phases = {{0, config.duration / 8},
                                          {1, config.duration / 4},
                                          {10, config.duration / 2}};
  GEMMD_ASSIGN_OR_RETURN(const SweepPoints points,
                         MeasureTargets(config, load_spec, phases));
  for (size_t i = 0; i < phases.size(); ++i) {
    const std::string name = absl::StrFormat(
        "sweep_rows_%d_idle_%dms", load_spec.problems[0].a.spec().dims[0],
        phases[i].idle_ms);
    AppendClientRows(
        name, "us",
        [&](SweepTarget target) { return points[target][i].latency_us; }, rows);
    rows.push_back(MakeCsvRow(name + "_device", "us",
                              {points[kGemmdLibrary][i].device_time_us, 0, 0}));
  }
  return absl::OkStatus();
}

absl::Status AppendCpuRows(const BenchmarkConfig& config,
                           const LoadSpec& load_spec, CsvRows& rows) {
  GEMMD_ASSIGN_OR_RETURN(
      const SweepPoints points,
      MeasureTargets(config, load_spec, {{10, 2 * config.duration}}));
  AppendClientRows(
      "sweep_server_cpu", "% of a core",
      [&](SweepTarget target) { return points[target][0].server_cpu_percent; },
      rows);
  AppendClientRows(
      "sweep_client_cpu", "% of a core",
      [&](SweepTarget target) { return points[target][0].client_cpu_percent; },
      rows);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<CsvRows> MeasureSweep(const BenchmarkConfig& config) {
  std::vector<int64_t> row_counts = config.sweep_row_counts;
  row_counts.push_back(1);  // For the CPU rows.
  GEMMD_ASSIGN_OR_RETURN(LoadSpec all_problems,
                         PrepareSharedWeight(config, row_counts));
  std::vector<LoadSpec> load_specs(row_counts.size());
  for (size_t i = 0; i < load_specs.size(); ++i) {
    load_specs[i].problems.push_back(std::move(all_problems.problems[i]));
    load_specs[i].weight_names = {all_problems.weight_names[i]};
  }
  return MeasureRepeats(config.repeat_count, [&]() -> absl::StatusOr<CsvRows> {
    CsvRows rows;
    for (size_t i = 0; i < config.sweep_row_counts.size(); ++i) {
      GEMMD_RETURN_IF_ERROR(AppendLatencyRows(config, load_specs[i], rows));
    }
    GEMMD_RETURN_IF_ERROR(AppendCpuRows(config, load_specs.back(), rows));
    return rows;
  });
}

}  // namespace gemmd::bench
