// An open-loop load generator: calls start on a schedule that does not depend
// on when earlier calls complete.

#ifndef GEMMD_BENCHMARKS_SERVICE_OPEN_LOOP_H_
#define GEMMD_BENCHMARKS_SERVICE_OPEN_LOOP_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cli/load_generator.h"

namespace gemmd::bench {

struct Arrival {
  absl::Duration time;  // Since the start of the run.
  int problem_index = 0;
};

// Returns the arrivals of a Poisson process in ascending order of time. Each
// selects problem i with a probability proportional to `problem_weights[i]`.
std::vector<Arrival> GeneratePoissonArrivals(
    double calls_per_second, int64_t arrival_count,
    const std::vector<double>& problem_weights, uint64_t seed);

struct OpenLoopOptions {
  // Caller i of the driver sends problem i % problem_count. `caller_count` is
  // at least problem_count * thread_count.
  int caller_count = 1;
  int problem_count = 1;
  int thread_count = 1;  // Dispatcher threads.
  // A dispatcher polls the clock for this long before each arrival, because a
  // timer's wake-up delay counts as latency.
  absl::Duration poll_time;
  // An arrival that is this far behind its schedule is dropped.
  absl::Duration max_dispatch_delay;
};

// Starts one call of the asynchronous `driver` for each arrival, and verifies
// its result. If no caller of its problem is idle, the arrival waits for one.
// Returns each arrival's latency in microseconds from its scheduled time, which
// includes that wait, or infinity if it was dropped. The first failure stops
// the run.
absl::StatusOr<std::vector<double>> RunOpenLoop(
    const OpenLoopOptions& options, const std::vector<Arrival>& arrivals,
    const cli::RequestDriver& driver);

// Bisects geometrically, `step_count` times, between `passing_rate` and the
// higher `failing_rate`. Returns the highest rate that passed.
absl::StatusOr<double> BisectRate(
    double passing_rate, double failing_rate, int step_count,
    absl::FunctionRef<absl::StatusOr<bool>(double)> test_rate);

}  // namespace gemmd::bench

#endif  // GEMMD_BENCHMARKS_SERVICE_OPEN_LOOP_H_
