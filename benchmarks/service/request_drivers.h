// The benchmark's three request drivers. Each owns its connections and verifies
// every result.

#ifndef GEMMD_BENCHMARKS_SERVICE_REQUEST_DRIVERS_H_
#define GEMMD_BENCHMARKS_SERVICE_REQUEST_DRIVERS_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "benchmarks/service/matmul_problem.h"
#include "client/cli/load_generator.h"
#include "client/cpp/options.h"
#include "grpcpp/channel.h"

namespace gemmd::bench {

// Caller i repeats problems[i % problems.size()]. A LoadSpec must outlive its
// driver.
struct LoadSpec {
  int caller_count = 1;
  std::vector<MatmulProblem> problems;
  // The weight name of each problem's B. If empty, B is sent inline.
  std::vector<std::string> weight_names;
};

// A `top_k` of 0 requests the full result.
struct LibraryDriverOptions {
  bool is_blocking = false;
  int top_k = 0;
  // If set, receives the device time of each call. Requires a single caller.
  absl::Duration* device_time = nullptr;
};

// Returns `server.connections` channels, each with its own connection.
absl::StatusOr<std::vector<std::shared_ptr<grpc::Channel>>> CreateChannels(
    const client::ClientOptions& server);

// Sends requests through the gemmd C++ client library.
absl::StatusOr<cli::RequestDriver> CreateLibraryDriver(
    const client::ClientOptions& server, const LoadSpec& load_spec,
    LibraryDriverOptions driver_options);

// Sends unary RPCs through generated stubs, on `server.connections`
// connections.
enum class ResponseKind : uint8_t { kMatmul, kEcho };
absl::StatusOr<cli::RequestDriver> CreateStubDriver(
    const client::ClientOptions& server, const LoadSpec& load_spec,
    ResponseKind response_kind);

// Sends raw messages to the echo server. A call sends all of its messages
// concurrently, each on a separate stream.
struct EchoLoadSpec {
  int caller_count = 1;
  int64_t message_bytes = 0;
  int64_t echoed_message_count = 1;   // Per call.
  int64_t one_way_message_count = 0;  // Per call.
};
absl::StatusOr<cli::RequestDriver> CreateEchoDriver(
    const client::ClientOptions& server, const EchoLoadSpec& load_spec);

}  // namespace gemmd::bench

#endif  // GEMMD_BENCHMARKS_SERVICE_REQUEST_DRIVERS_H_
