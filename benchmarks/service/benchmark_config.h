// The servers and settings that all workloads use.

#ifndef GEMMD_BENCHMARKS_SERVICE_BENCHMARK_CONFIG_H_
#define GEMMD_BENCHMARKS_SERVICE_BENCHMARK_CONFIG_H_

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "benchmarks/service/request_drivers.h"
#include "client/cpp/options.h"

namespace gemmd::bench {

// A multi-caller stub client reports the better result of these.
inline constexpr std::array kStubConnectionCounts = {8, 32};

struct ServerEndpoint {
  client::ClientOptions options;
  pid_t pid = 0;
};

struct BenchmarkConfig {
  ServerEndpoint gemmd_server;
  ServerEndpoint baseline_server;
  ServerEndpoint echo_server;
  ServerEndpoint tcp_server;
  absl::Duration duration;  // Duration of each measurement.
  int64_t size = 0;  // The weight's n and k. Other dimensions scale with it.
  int repeat_count = 1;
  std::vector<int64_t> sweep_row_counts;
  int idle_connection_count = 0;
};

client::ClientOptions MakeClientOptions(int connection_count,
                                        const ServerEndpoint& server);

// Returns the CPU time of all threads of process `pid`.
double GetCpuSeconds(pid_t pid);

// Stores the B of each problem under its weight name.
absl::Status PutWeights(const LoadSpec& load_spec,
                        const ServerEndpoint& server);

// Stores one bf16 [size, size] weight in gemmd and in the baseline server, and
// returns a LoadSpec with one problem on it for each of `row_counts`.
absl::StatusOr<LoadSpec> PrepareSharedWeight(
    const BenchmarkConfig& config, const std::vector<int64_t>& row_counts);

}  // namespace gemmd::bench

#endif  // GEMMD_BENCHMARKS_SERVICE_BENCHMARK_CONFIG_H_
