// A TCP round trip without gRPC, TLS or arithmetic: one blocking socket with
// TCP_NODELAY. The client sends the message size once, as an int64_t. The
// server then receives each message completely before it sends it back.

#ifndef GEMMD_BENCHMARKS_SERVICE_TCP_ECHO_H_
#define GEMMD_BENCHMARKS_SERVICE_TCP_ECHO_H_

#include <string>

#include "absl/status/statusor.h"
#include "client/cli/load_generator.h"
#include "common/tensor/tensor.h"

namespace gemmd::bench {

// Listens on an ephemeral loopback port, prints "ready tcp=ADDRESS", and serves
// one connection at a time. Returns only on an error of the listening socket.
absl::Status RunTcpEchoServer();

// Returns a blocking driver for one caller, which sends the bytes of `message`
// to the `address` that the server printed. `message` must outlive the driver.
absl::StatusOr<cli::RequestDriver> CreateTcpEchoDriver(
    const std::string& address, const Tensor& message);

}  // namespace gemmd::bench

#endif  // GEMMD_BENCHMARKS_SERVICE_TCP_ECHO_H_
