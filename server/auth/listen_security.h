// Rejects a network listener without TLS and authentication.

#ifndef GEMMD_SERVER_AUTH_LISTEN_SECURITY_H_
#define GEMMD_SERVER_AUTH_LISTEN_SECURITY_H_

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "server/auth/options.h"

namespace gemmd {

// InvalidArgument: the TLS options are incomplete, or `listen` is neither a
// loopback address nor a Unix socket and `options` has neither TLS with
// authentication nor `insecure`.
absl::Status ValidateListenSecurity(const SecurityOptions& options,
                                    absl::string_view listen);

}  // namespace gemmd

#endif  // GEMMD_SERVER_AUTH_LISTEN_SECURITY_H_
