// The background load of `mixed` and `mixed_paced`. It runs in a separate
// process, as an independent client would, because all channels in a process
// share gRPC's poller.

#ifndef GEMMD_BENCHMARKS_SERVICE_BACKGROUND_LOAD_H_
#define GEMMD_BENCHMARKS_SERVICE_BACKGROUND_LOAD_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cpp/options.h"
#include "tests/support/process.h"

namespace gemmd::bench {

// Sequential f32 matmuls with m = n = k = `matrix_size`.
struct BackgroundLoadSpec {
  client::ClientOptions server;
  int64_t matrix_size = 0;
  bool uses_library = false;  // If false, uses generated stubs.
  double period_seconds = 0;  // Between call starts. If 0, back to back.
  // The duration of the measurement that the load accompanies.
  double measurement_seconds = 0;
};

class BackgroundLoadProcess {
 public:
  explicit BackgroundLoadProcess(const BackgroundLoadSpec& load);

  // Waits for the process's warm-up call, and returns its duration.
  absl::StatusOr<absl::Duration> WaitForWarmup();

  // Stops the load, and returns its calls per second since the warm-up.
  absl::StatusOr<double> StopLoad();

 private:
  absl::StatusOr<double> ReadNumber();

  e2e::Process process_;
};

// The entry point of the background load process.
absl::Status RunBackgroundLoad(const BackgroundLoadSpec& load);

}  // namespace gemmd::bench

#endif  // GEMMD_BENCHMARKS_SERVICE_BACKGROUND_LOAD_H_
