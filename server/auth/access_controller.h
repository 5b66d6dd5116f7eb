// Authentication, authorization and the audit log.

#ifndef GEMMD_SERVER_AUTH_ACCESS_CONTROLLER_H_
#define GEMMD_SERVER_AUTH_ACCESS_CONTROLLER_H_

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"
#include "common/base/periodic_task.h"
#include "server/auth/log_rate_limiter.h"
#include "server/auth/options.h"
#include "server/auth/tls.h"
#include "server/auth/token_file.h"

namespace grpc {
class ServerContext;
}

namespace gemmd {

// Reloads its files every second; TokenFile and TlsCredentials define the
// effect of an invalid file. Thread-safe; must outlive the server.
class AccessController {
 public:
  // Fails if a file is invalid or ValidateListenSecurity() fails.
  static absl::StatusOr<std::unique_ptr<AccessController>> Create(
      const SecurityOptions& options, absl::string_view listen);

  // For ServerBuilder::AddListeningPort().
  std::shared_ptr<grpc::ServerCredentials> credentials() const {
    return credentials_;
  }

  // Checks the call's credentials, and logs a rejection. Streams call it for
  // each message, so that a revocation terminates them.
  //
  // Unauthenticated:  the token is missing or unknown, or the CA of the client
  //                   certificate has been removed.
  // PermissionDenied: the token's role is below `required_role`.
  absl::Status Authorize(const grpc::ServerContext& call,
                         Role required_role) const;

  // Formats the caller's address, certificate name and token name for
  // WriteAuditLog().
  std::string DescribeCaller(const grpc::ServerContext& call) const;

  // Logs that `caller` performed `action` with the result `status`. Failures
  // are rate-limited.
  void WriteAuditLog(absl::string_view caller, absl::string_view action,
                     const absl::Status& status) const;

  SecurityStats stats() const;

 private:
  AccessController();

  void ReloadFiles();
  void PublishState();
  absl::Status CheckPeerCertificate(const grpc::ServerContext& call) const;
  absl::Status CheckToken(const grpc::ServerContext& call,
                          Role required_role) const;

  std::shared_ptr<grpc::ServerCredentials> credentials_;

  // After Create(), only the thread of `reload_task_` accesses these values.
  std::optional<TlsCredentials> tls_;
  std::optional<TokenFile> token_file_;
  absl::Status tls_status_;
  absl::Status token_status_;

  mutable absl::Mutex mutex_;
  TokenTable tokens_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<PeerVerifier> peer_verifier_ ABSL_GUARDED_BY(mutex_);
  SecurityStats stats_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> has_peer_verifier_ = false;  // Never reverts to false.

  mutable absl::Mutex log_mutex_;
  mutable LogRateLimiter log_rate_limiter_ ABSL_GUARDED_BY(log_mutex_);

  std::optional<PeriodicTask> reload_task_;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_AUTH_ACCESS_CONTROLLER_H_
