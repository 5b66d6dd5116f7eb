// Options and statistics of access control.

#ifndef GEMMD_SERVER_AUTH_OPTIONS_H_
#define GEMMD_SERVER_AUTH_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/time/time.h"

namespace gemmd {

// Each role includes the permissions of the preceding one.
enum class Role : uint8_t {
  kCompute,  // Multiplies, lists weights and reads the status.
  kAdmin,    // Also gets, puts and deletes weights.
};

// An empty path disables its feature.
struct SecurityOptions {
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;  // Enables mutual TLS.
  std::string token_file;
  bool insecure = false;  // Permits an unprotected network listener.
};

struct SecurityStats {
  std::optional<absl::Time> certificate_expiry;  // The earliest in the chain.
  bool tls_reload_failing = false;  // A file is unreadable or invalid.
  bool token_reload_failing = false;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_AUTH_OPTIONS_H_
