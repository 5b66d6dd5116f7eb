#include "server/auth/listen_security.h"

#include <arpa/inet.h>

#include <string>

#include "absl/strings/str_format.h"
#include "server/auth/unix_socket.h"

namespace gemmd {
namespace {

// Accepts no host name but "localhost", since DNS results can change.
bool IsLocalAddress(absl::string_view listen) {
  if (ParseUnixSocketAddress(listen)) return true;
  const std::string host(listen.substr(0, listen.rfind(':')));
  in_addr address = {};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1) {
    return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  return host == "localhost" || host == "[::1]";
}

}  // namespace

absl::Status ValidateListenSecurity(const SecurityOptions& options,
                                    absl::string_view listen) {
  const bool has_tls = !options.tls_cert.empty();
  const bool has_client_ca = !options.tls_client_ca.empty();
  if (has_tls == options.tls_key.empty() || (has_client_ca && !has_tls)) {
    return absl::InvalidArgumentError(
        "TLS needs both --tls-cert and --tls-key");
  }
  const bool has_authentication = has_client_ca || !options.token_file.empty();
  if ((has_tls && has_authentication) || options.insecure ||
      IsLocalAddress(listen)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("--listen %s is not a loopback address, so it requires "
                      "TLS (--tls-cert and --tls-key) and authentication "
                      "(--token-file or --tls-client-ca); pass "
                      "--insecure to serve without them",
                      listen));
}

}  // namespace gemmd
