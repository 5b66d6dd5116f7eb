// Idle gRPC connections to a server. A separate process owns them, because all
// channels in a process share gRPC's poller.

#ifndef GEMMD_BENCHMARKS_SERVICE_IDLE_CONNECTIONS_H_
#define GEMMD_BENCHMARKS_SERVICE_IDLE_CONNECTIONS_H_

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "benchmarks/service/benchmark_config.h"

namespace gemmd::bench {

// Returns the result of `measure`, called while `server` has `connection_count`
// idle connections. Returns after the server has closed them.
//
// Aborted: the server closed connections before `measure` returned.
absl::StatusOr<double> MeasureWithIdleConnections(
    const ServerEndpoint& server, int connection_count,
    absl::FunctionRef<absl::StatusOr<double>()> measure);

// The entry point of that process. Opens `server.connections` connections,
// prints "ready", and returns after 10 minutes.
absl::Status HoldIdleConnections(const client::ClientOptions& server);

}  // namespace gemmd::bench

#endif  // GEMMD_BENCHMARKS_SERVICE_IDLE_CONNECTIONS_H_
