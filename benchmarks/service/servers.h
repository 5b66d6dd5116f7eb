// The baseline and echo servers that gemmd is compared with. Each runs in a
// separate process.

#ifndef GEMMD_BENCHMARKS_SERVICE_SERVERS_H_
#define GEMMD_BENCHMARKS_SERVICE_SERVERS_H_

#include <string>

#include "absl/status/status.h"

namespace gemmd::bench {

// PEM files of a self-signed certificate for localhost. Empty paths disable
// TLS.
struct TlsFiles {
  std::string cert_file;
  std::string key_file;
};

// Both servers listen on an ephemeral loopback port, print "ready
// grpc=ADDRESS", and return only on a startup error.

// The baseline (CSV column `peer`), a straightforward implementation: the
// synchronous API, generated messages, and one BLAS call per request.
// Implements PutWeight, and Matmul with trans_b.
absl::Status RunBaselineServer(const TlsFiles& tls);

// The transport's upper bound (CSV column `ceiling`): completion queues, one
// copy on receive and none on send. Echoes each message of any method; if the
// first byte is 0, it echoes only that byte.
absl::Status RunEchoServer(const TlsFiles& tls);

}  // namespace gemmd::bench

#endif  // GEMMD_BENCHMARKS_SERVICE_SERVERS_H_
