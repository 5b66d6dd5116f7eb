// Connection options of a client, and per-call options.

#ifndef GEMMD_CLIENT_CPP_OPTIONS_H_
#define GEMMD_CLIENT_CPP_OPTIONS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>

#include "absl/time/time.h"

namespace gemmd::client {

struct ClientOptions {
  // Returns the defaults, overridden by GEMMD_SERVER, GEMMD_TLS=1,
  // GEMMD_CA_FILE, GEMMD_CERT_FILE, GEMMD_KEY_FILE, GEMMD_TOKEN and
  // GEMMD_TOKEN_FILE.
  static ClientOptions FromEnvironment();

  // HOST:PORT, or any gRPC target. Calls are balanced across its addresses.
  std::string server = "127.0.0.1:50051";

  // Setting any of the three PEM files implies `tls`. They are read once.
  bool tls = false;
  std::string ca_file;    // If empty, the system's root CAs are trusted.
  std::string cert_file;  // With `key_file`, for mutual TLS.
  std::string key_file;

  std::string token;
  std::string token_file;  // Overrides `token`; reread for each new RPC.

  // The default for CallOptions::timeout. Until the client has received its
  // first response, a call that uses this default stops retrying after 3
  // seconds, so that a wrong address fails quickly.
  absl::Duration timeout = absl::Minutes(5);

  // The maximum number of connections to each address. Each has one thread. 0
  // selects the core count, clamped to [2, 8].
  int connections = 0;
};

struct CallOptions {
  std::optional<absl::Duration> timeout;  // Includes retries.

  // Fails the call with Cancelled: immediately, or after a pending retry delay.
  std::stop_token stop;

  // Receives the completed fraction of a chunked transfer, never concurrently.
  std::function<void(double fraction)> progress;
};

}  // namespace gemmd::client

#endif  // GEMMD_CLIENT_CPP_OPTIONS_H_
