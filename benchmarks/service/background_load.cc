#include "benchmarks/service/background_load.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <stop_token>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "benchmarks/service/request_drivers.h"
#include "common/base/clock.h"
#include "common/base/status_macros.h"

namespace gemmd::bench {
namespace {

void PrintNumber(double number) {
  absl::PrintF("%f\n", number);
  std::fflush(stdout);
}

// Set by a signal handler. sigwait() would require SIGTERM to be blocked in all
// threads, but OpenBLAS starts its threads before main().
std::atomic<bool> has_received_sigterm = false;

}  // namespace

BackgroundLoadProcess::BackgroundLoadProcess(const BackgroundLoadSpec& load)
    : process_({e2e::GetBinaryPath("bench_service"), "--role",
                load.uses_library ? "heavy-library" : "heavy-stock", "--server",
                load.server.server, "--ca-file", load.server.ca_file,
                "--connections", absl::StrCat(load.server.connections),
                "--side", absl::StrCat(load.matrix_size), "--period",
                absl::StrCat(load.period_seconds), "--seconds",
                absl::StrCat(load.measurement_seconds)}) {}

absl::StatusOr<absl::Duration> BackgroundLoadProcess::WaitForWarmup() {
  GEMMD_ASSIGN_OR_RETURN(const double seconds, ReadNumber());
  return absl::Seconds(seconds);
}

absl::StatusOr<double> BackgroundLoadProcess::StopLoad() {
  process_.SendSignal(SIGTERM);
  return ReadNumber();
}

absl::StatusOr<double> BackgroundLoadProcess::ReadNumber() {
  double number = 0;
  if (absl::SimpleAtod(process_.ReadLine().value_or(""), &number)) {
    return number;
  }
  return absl::InternalError("the background load process failed: " +
                             process_.ReadStderr());
}

absl::Status RunBackgroundLoad(const BackgroundLoadSpec& load) {
  std::signal(SIGTERM, [](int) { has_received_sigterm = true; });
  LoadSpec load_spec;
  GEMMD_ASSIGN_OR_RETURN(load_spec.problems.emplace_back(),
                         MakeMatmulProblem({DType::kF32, load.matrix_size,
                                            load.matrix_size, load.matrix_size},
                                           0));
  GEMMD_ASSIGN_OR_RETURN(
      const cli::RequestDriver driver,
      load.uses_library
          ? CreateLibraryDriver(load.server, load_spec, {.is_blocking = true})
          : CreateStubDriver(load.server, load_spec, ResponseKind::kMatmul));
  GEMMD_ASSIGN_OR_RETURN(const auto warmup, cli::RunLoad({}, driver));
  PrintNumber(absl::ToDoubleSeconds(warmup.elapsed));
  const absl::Duration period = absl::Seconds(load.period_seconds);
  TimePoint next_start_time = GetSteadyTime();
  std::stop_source stop_source;
  cli::RequestDriver paced_driver = driver;
  paced_driver.check = [&](int caller_index) {
    absl::Status status = driver.check(caller_index);
    next_start_time = next_start_time + period;
    std::this_thread::sleep_until(next_start_time.ToChrono());
    if (has_received_sigterm) stop_source.request_stop();
    return status;
  };
  // Ends the load if SIGTERM never arrives.
  const absl::Duration timeout =
      absl::Minutes(1) + 3 * std::max({absl::Seconds(load.measurement_seconds),
                                       warmup.elapsed, period});
  GEMMD_ASSIGN_OR_RETURN(
      const auto measurement,
      cli::RunLoad({1, timeout, stop_source.get_token()}, paced_driver));
  PrintNumber(measurement.calls_per_second());
  return absl::OkStatus();
}

}  // namespace gemmd::bench
