#include "benchmarks/service/poisson_workload.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "benchmarks/service/open_loop.h"
#include "benchmarks/service/quantiles.h"
#include "common/base/core_count.h"
#include "common/base/status_macros.h"

namespace gemmd::bench {
namespace {

constexpr int kLowestRate = 500;  // Calls per second. Each next rate doubles.
constexpr double kP99LimitUs = 1000;
constexpr int kBisectionStepCount = 3;  // A resolution of 9%.
constexpr uint64_t kArrivalSeed = 1;
// A stub writes to its socket on the calling thread, so one dispatcher thread
// would limit the baseline's rate.
constexpr double kRatePerDispatcher = 4000;
constexpr int kMaxDispatcherCount = 8;

struct TrafficMix {
  std::string name;
  std::vector<int64_t> row_counts;
  std::vector<double> weights;  // The relative frequency of each row count.
  int callers_per_row_count = 0;
  int rate_count = 0;
  bool reports_max_rate = false;
};

// Infinity means that the server is overloaded.
struct LatencyQuantiles {
  double p50_us = std::numeric_limits<double>::infinity();
  double p99_us = std::numeric_limits<double>::infinity();
};

struct LoadCurve {
  std::vector<LatencyQuantiles> points;  // Point i is at kLowestRate << i.
  double max_rate = 0;  // The highest rate with a p99 under kP99LimitUs.
};

class PoissonRunner {
 public:
  PoissonRunner(const TrafficMix& mix, const BenchmarkConfig& config)
      : mix_(mix), config_(config) {}

  absl::StatusOr<CsvRows> MeasureAllRepeats() {
    GEMMD_ASSIGN_OR_RETURN(load_spec_,
                           PrepareSharedWeight(config_, mix_.row_counts));
    load_spec_.caller_count =
        mix_.callers_per_row_count * static_cast<int>(mix_.row_counts.size());
    return MeasureRepeats(config_.repeat_count,
                          [this] { return MeasureBothServers(); });
  }

 private:
  absl::StatusOr<CsvRows> MeasureBothServers() const {
    GEMMD_ASSIGN_OR_RETURN(const LoadCurve gemmd_curve,
                           MeasureCurve(CreateLibraryDriver(
                               config_.gemmd_server.options, load_spec_, {})));
    GEMMD_ASSIGN_OR_RETURN(const LoadCurve baseline_curve,
                           MeasureBaselineCurve());
    CsvRows rows;
    for (int i = 0; i < mix_.rate_count; ++i) {
      const std::string name =
          absl::StrFormat("poisson_%s_rate_%d", mix_.name, kLowestRate << i);
      const LatencyQuantiles& ours = gemmd_curve.points[i];
      const LatencyQuantiles& peer = baseline_curve.points[i];
      rows.push_back(
          MakeCsvRow(name + "_p50", "us", {ours.p50_us, peer.p50_us, 0}));
      rows.push_back(
          MakeCsvRow(name + "_p99", "us", {ours.p99_us, peer.p99_us, 0}));
    }
    if (mix_.reports_max_rate) {
      rows.push_back(
          MakeCsvRow("poisson_max_rate", "calls/s",
                     {gemmd_curve.max_rate, baseline_curve.max_rate, 0}));
    }
    return rows;
  }

  // Returns the best value over kStubConnectionCounts for each statistic.
  absl::StatusOr<LoadCurve> MeasureBaselineCurve() const {
    LoadCurve best = {std::vector<LatencyQuantiles>(mix_.rate_count)};
    for (const int connection_count : kStubConnectionCounts) {
      GEMMD_ASSIGN_OR_RETURN(
          const LoadCurve curve,
          MeasureCurve(CreateStubDriver(
              MakeClientOptions(connection_count, config_.baseline_server),
              load_spec_, ResponseKind::kMatmul)));
      best.max_rate = std::max(best.max_rate, curve.max_rate);
      for (int i = 0; i < mix_.rate_count; ++i) {
        LatencyQuantiles& point = best.points[i];
        point.p50_us = std::min(point.p50_us, curve.points[i].p50_us);
        point.p99_us = std::min(point.p99_us, curve.points[i].p99_us);
      }
    }
    return best;
  }

  // Skips the rates above the first one that overloads the server.
  absl::StatusOr<LoadCurve> MeasureCurve(
      const absl::StatusOr<cli::RequestDriver>& driver) const {
    GEMMD_RETURN_IF_ERROR(driver.status());
    // The warm-up opens every connection and touches every caller's buffer.
    GEMMD_RETURN_IF_ERROR(
        cli::RunLoad({load_spec_.caller_count, config_.duration / 8, {}},
                     *driver)
            .status());
    LoadCurve curve = {std::vector<LatencyQuantiles>(mix_.rate_count)};
    for (int i = 0; i < mix_.rate_count; ++i) {
      const int rate = kLowestRate << i;
      GEMMD_ASSIGN_OR_RETURN(curve.points[i], MeasureRate(rate, *driver));
      if (curve.points[i].p99_us < kP99LimitUs) curve.max_rate = rate;
      if (std::isinf(curve.points[i].p99_us)) break;
    }
    if (!mix_.reports_max_rate || curve.max_rate == 0) return curve;
    const auto test_rate = [&](double rate) -> absl::StatusOr<bool> {
      GEMMD_ASSIGN_OR_RETURN(const auto point, MeasureRate(rate, *driver));
      return point.p99_us < kP99LimitUs;
    };
    GEMMD_ASSIGN_OR_RETURN(curve.max_rate,
                           BisectRate(curve.max_rate, 2 * curve.max_rate,
                                      kBisectionStepCount, test_rate));
    return curve;
  }

  absl::StatusOr<LatencyQuantiles> MeasureRate(
      double rate, const cli::RequestDriver& driver) const {
    // With fewer arrivals, the p99 would be one of the two highest samples.
    constexpr int64_t kMinArrivalCount = 200;
    const int64_t arrival_count = std::max<int64_t>(
        kMinArrivalCount,
        std::llround(rate * absl::ToDoubleSeconds(config_.duration / 2)));
    const OpenLoopOptions options = {
        .caller_count = load_spec_.caller_count,
        .problem_count = static_cast<int>(mix_.row_counts.size()),
        .thread_count =
            std::min(static_cast<int>(std::ceil(rate / kRatePerDispatcher)),
                     std::clamp(core_count_ / 2, 1, kMaxDispatcherCount)),
        // On fewer cores, polling delays the threads under test.
        .poll_time = absl::Milliseconds(core_count_ >= 4 ? 2 : 0),
        .max_dispatch_delay = absl::Milliseconds(50)};
    GEMMD_ASSIGN_OR_RETURN(
        const std::vector<double> latencies_us,
        RunOpenLoop(options,
                    GeneratePoissonArrivals(rate, arrival_count, mix_.weights,
                                            kArrivalSeed),
                    driver));
    return LatencyQuantiles{ComputeQuantile(latencies_us, 0.5),
                            ComputeQuantile(latencies_us, 0.99)};
  }

  const TrafficMix& mix_;
  const BenchmarkConfig& config_;
  const int core_count_ = GetUsableCoreCount();
  LoadSpec load_spec_;
};

}  // namespace

absl::StatusOr<CsvRows> MeasurePoisson(const BenchmarkConfig& config) {
  // The number of row counts is coprime with kStubConnectionCounts, so that the
  // callers of each row count use all connections.
  const TrafficMix mixes[] = {{.name = "one_row",
                               .row_counts = {1},
                               .weights = {1},
                               .callers_per_row_count = 1024,
                               .rate_count = 11,
                               .reports_max_rate = true},
                              {.name = "mixed",
                               .row_counts = {1, 4, 16, 64, 256},
                               .weights = {70, 14, 8, 6, 2},
                               .callers_per_row_count = 64,
                               .rate_count = 8}};
  CsvRows rows;
  for (const TrafficMix& mix : mixes) {
    GEMMD_ASSIGN_OR_RETURN(const CsvRows mix_rows,
                           PoissonRunner(mix, config).MeasureAllRepeats());
    rows.insert(rows.end(), mix_rows.begin(), mix_rows.end());
  }
  return rows;
}

}  // namespace gemmd::bench
