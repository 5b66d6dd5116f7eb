// A closed-loop load generator that measures throughput and latency.

#ifndef GEMMD_CLIENT_CLI_LOAD_GENERATOR_H_
#define GEMMD_CLIENT_CLI_LOAD_GENERATOR_H_

#include <cstdint>
#include <functional>
#include <stop_token>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace gemmd::cli {

// Each caller starts its next call when the previous one completes, and makes
// at least one call. The first failure stops the run.
struct LoadOptions {
  int caller_count = 1;
  absl::Duration duration;
  std::stop_token stop;  // Stops the run before `duration` elapses.
};

struct Measurement {
  double calls_per_second() const;

  // Returns the `fraction` quantile of the latency, with 0.5% relative error.
  absl::Duration GetLatencyQuantile(double fraction) const;

  int64_t call_count = 0;
  absl::Duration elapsed;
  std::vector<int64_t> histogram;  // Call counts by logarithmic latency bucket.
};

// The callbacks that issue one call. The optional `check` verifies its result,
// and is excluded from its latency.
struct RequestDriver {
  using Done = std::function<void(absl::Status)>;

  // Set exactly one. `call` blocks, and runs on one thread per caller. `start`
  // is asynchronous: it runs `done` once, after it returns or on another
  // thread.
  std::function<absl::Status(int caller_index)> call;
  std::function<void(int caller_index, Done done)> start;

  std::function<absl::Status(int caller_index)> check;
};

absl::StatusOr<Measurement> RunLoad(const LoadOptions& load,
                                    const RequestDriver& caller);

}  // namespace gemmd::cli

#endif  // GEMMD_CLIENT_CLI_LOAD_GENERATOR_H_
