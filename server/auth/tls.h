// Reloadable TLS server credentials.

#ifndef GEMMD_SERVER_AUTH_TLS_H_
#define GEMMD_SERVER_AUTH_TLS_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/base/file.h"
#include "server/auth/certificates.h"
#include "server/auth/options.h"

namespace grpc {
class ServerCredentials;
}

namespace gemmd {

// gRPC's file watcher loads files without validating them, so it watches memfd
// copies that hold only validated contents. Not thread-safe; must outlive the
// server.
class TlsCredentials {
 public:
  static absl::StatusOr<TlsCredentials> Create(const SecurityOptions& options);

  // Rereads the server identity and the client CAs independently. Valid files
  // apply to new connections within a second. An invalid CA file can only
  // remove CAs: once two consecutive reads agree, the CAs that it lacks are no
  // longer trusted. An invalid identity or an unreadable file changes nothing.
  //
  // Returns whether a file has changed, or the first error.
  absl::StatusOr<bool> Reload();

  std::shared_ptr<grpc::ServerCredentials> CreateServerCredentials() const;

  absl::Time expiry() const { return expiry_; }

  // Verifies against the current client CAs. Null until a CA has been removed,
  // since until then every established connection is trusted.
  const std::shared_ptr<PeerVerifier>& peer_verifier() const {
    return peer_verifier_;
  }

 private:
  TlsCredentials(const SecurityOptions& options, File identity_copy,
                 File client_ca_copy);

  absl::StatusOr<bool> ReloadIdentity();
  absl::StatusOr<bool> ReloadClientCas();
  absl::Status SetClientCas(CertificateSet certificates);

  PemFile chain_;
  PemFile key_;
  absl::Time expiry_;
  File identity_copy_;  // One file, so the chain and key change atomically.

  std::string client_ca_path_;
  std::optional<std::string> previous_client_ca_text_;  // Of the last read.
  std::optional<std::string> applied_client_ca_text_;   // Set only if valid.
  CertificateSet client_cas_;
  File client_ca_copy_;
  std::shared_ptr<PeerVerifier> peer_verifier_;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_AUTH_TLS_H_
