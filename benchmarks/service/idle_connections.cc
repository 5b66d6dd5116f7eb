#include "benchmarks/service/idle_connections.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/file.h"
#include "common/base/status_macros.h"
#include "grpc/support/time.h"
#include "grpcpp/channel.h"
#include "tests/support/daemon.h"
#include "tests/support/process.h"

namespace gemmd::bench {
namespace {

absl::StatusOr<int64_t> CountFileDescriptors(pid_t pid) {
  GEMMD_ASSIGN_OR_RETURN(const auto entries,
                         ListDirectory(absl::StrCat("/proc/", pid, "/fd")));
  return std::ssize(entries);
}

absl::StatusOr<double> MeasureWithConnectionProcess(
    const ServerEndpoint& server, int connection_count,
    absl::FunctionRef<absl::StatusOr<double>()> measure) {
  e2e::Process process(
      {e2e::GetBinaryPath("bench_service"), "--role=idle-connections",
       "--server", server.options.server, "--ca-file", server.options.ca_file,
       "--connections", absl::StrCat(connection_count)});
  if (process.ReadLine() != "ready") {
    return absl::InternalError("the idle connection process failed: " +
                               process.ReadStderr());
  }
  GEMMD_ASSIGN_OR_RETURN(const double result, measure());
  GEMMD_ASSIGN_OR_RETURN(const int64_t descriptor_count,
                         CountFileDescriptors(server.pid));
  if (descriptor_count >= connection_count) return result;
  return absl::AbortedError(absl::StrFormat(
      "the server has %d file descriptors, expected at least %d for the idle "
      "connections",
      descriptor_count, connection_count));
}

}  // namespace

absl::StatusOr<double> MeasureWithIdleConnections(
    const ServerEndpoint& server, int connection_count,
    absl::FunctionRef<absl::StatusOr<double>()> measure) {
  GEMMD_ASSIGN_OR_RETURN(const int64_t initial_count,
                         CountFileDescriptors(server.pid));
  GEMMD_ASSIGN_OR_RETURN(
      const double result,
      MeasureWithConnectionProcess(server, connection_count, measure));
  // Closing the connections must not overlap the next measurement. The margin
  // is for the wakeup descriptors that gRPC caches.
  const int64_t max_count = initial_count + 100;
  if (e2e::WaitUntil([&] {
        return CountFileDescriptors(server.pid).value_or(0) <= max_count;
      })) {
    return result;
  }
  return absl::DeadlineExceededError(
      "the server did not close the idle connections after their client "
      "exited");
}

absl::Status HoldIdleConnections(const client::ClientOptions& server) {
  // Limits concurrent handshakes, so that the listen backlog does not overflow.
  constexpr size_t kMaxConnectingCount = 128;
  GEMMD_ASSIGN_OR_RETURN(const auto channels, CreateChannels(server));
  const gpr_timespec deadline = gpr_time_add(
      gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_seconds(120, GPR_TIMESPAN));
  size_t started_count = 0;
  for (size_t i = 0; i < channels.size(); ++i) {
    while (started_count < std::min(i + kMaxConnectingCount, channels.size())) {
      channels[started_count++]->GetState(/*try_to_connect=*/true);
    }
    if (!channels[i]->WaitForConnected(deadline)) {
      return absl::DeadlineExceededError(absl::StrFormat(
          "opened %d of %d connections in 120 s; raise `ulimit -Hn` or lower "
          "--idle-connections",
          i, channels.size()));
    }
  }
  absl::PrintF("ready\n");
  std::fflush(stdout);
  std::this_thread::sleep_for(std::chrono::minutes(10));
  return absl::OkStatus();
}

}  // namespace gemmd::bench
