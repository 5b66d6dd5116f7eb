#include "server/auth/access_controller.h"

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>
#include <spdlog/spdlog.h>

#include <cstdint>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "common/base/clock.h"
#include "common/base/status_macros.h"
#include "server/auth/listen_security.h"

namespace gemmd {
namespace {

constexpr absl::Duration kReloadPeriod = absl::Seconds(1);

absl::string_view ToStringView(grpc::string_ref text) {
  return {text.data(), text.size()};
}

absl::string_view GetAuthorizationHeader(const grpc::ServerContext& call) {
  const auto header = call.client_metadata().find("authorization");
  return header == call.client_metadata().end() ? ""
                                                : ToStringView(header->second);
}

// Returns the client's certificate followed by its chain, in PEM format.
std::string GetPeerCertificateChain(const grpc::ServerContext& call) {
  std::string chain;
  const auto context = call.auth_context();
  if (context == nullptr) return chain;
  for (const char* property : {"x509_pem_cert", "x509_pem_cert_chain"}) {
    for (const auto& value : context->FindPropertyValues(property)) {
      absl::StrAppend(&chain, ToStringView(value), "\n");
    }
  }
  return chain;
}

// Logs a successful change or a new error, and updates `last_status`.
void LogReloadResult(const char* source, const absl::StatusOr<bool>& is_changed,
                     absl::Status& last_status) {
  if (is_changed.value_or(false)) spdlog::info("reloaded the {}", source);
  if (!is_changed.ok() && is_changed.status() != last_status) {
    spdlog::error(
        "cannot reload the {}; additions are ignored, and removals from a "
        "readable file still apply: {}",
        source, std::string(is_changed.status().message()));
  }
  last_status = is_changed.status();
}

}  // namespace

absl::StatusOr<std::unique_ptr<AccessController>> AccessController::Create(
    const SecurityOptions& options, absl::string_view listen) {
  GEMMD_RETURN_IF_ERROR(ValidateListenSecurity(options, listen));
  std::unique_ptr<AccessController> controller(new AccessController());
  if (!options.tls_cert.empty()) {
    GEMMD_ASSIGN_OR_RETURN(controller->tls_, TlsCredentials::Create(options));
    controller->credentials_ = controller->tls_->CreateServerCredentials();
  }
  if (!options.token_file.empty()) {
    GEMMD_RETURN_IF_ERROR(
        controller->token_file_.emplace(options.token_file).Reload().status());
  }
  controller->PublishState();
  controller->reload_task_.emplace(
      kReloadPeriod, [self = controller.get()] { self->ReloadFiles(); });
  return controller;
}

AccessController::AccessController()
    : credentials_(grpc::InsecureServerCredentials()) {}

void AccessController::ReloadFiles() {
  if (tls_) LogReloadResult("TLS files", tls_->Reload(), tls_status_);
  if (token_file_) {
    LogReloadResult("tokens", token_file_->Reload(), token_status_);
  }
  PublishState();
}

void AccessController::PublishState() {
  const absl::MutexLock lock(&mutex_);
  if (token_file_) tokens_ = token_file_->tokens();
  if (tls_) {
    stats_.certificate_expiry = tls_->expiry();
    peer_verifier_ = tls_->peer_verifier();
    has_peer_verifier_ = peer_verifier_ != nullptr;
  }
  stats_.tls_reload_failing = !tls_status_.ok();
  stats_.token_reload_failing = !token_status_.ok();
}

absl::Status AccessController::Authorize(const grpc::ServerContext& call,
                                         Role required_role) const {
  absl::Status status;
  if (has_peer_verifier_) status = CheckPeerCertificate(call);
  if (status.ok() && token_file_) status = CheckToken(call, required_role);
  if (!status.ok()) WriteAuditLog(DescribeCaller(call), "call", status);
  return status;
}

absl::Status AccessController::CheckPeerCertificate(
    const grpc::ServerContext& call) const {
  mutex_.ReaderLock();
  const std::shared_ptr<PeerVerifier> verifier = peer_verifier_;
  mutex_.ReaderUnlock();
  if (verifier->IsTrusted(GetPeerCertificateChain(call))) {
    return absl::OkStatus();
  }
  return absl::UnauthenticatedError(
      "the CA of the client certificate was removed from the daemon's "
      "--tls-client-ca; reconnect with a certificate from a current CA");
}

absl::Status AccessController::CheckToken(const grpc::ServerContext& call,
                                          Role required_role) const {
  const absl::string_view header = GetAuthorizationHeader(call);
  const absl::ReaderMutexLock lock(&mutex_);
  const Principal* principal = tokens_.FindPrincipal(header);
  if (principal == nullptr) {
    return absl::UnauthenticatedError(absl::StrCat(
        header.empty() ? "the call has no token" : "the token is unknown",
        "; send the metadata \"authorization: Bearer <token>\" with a token "
        "from the daemon's --token-file"));
  }
  if (principal->role >= required_role) return absl::OkStatus();
  return absl::PermissionDeniedError(
      "the token has the role compute; reading or changing weights requires "
      "the role admin");
}

std::string AccessController::DescribeCaller(
    const grpc::ServerContext& call) const {
  std::string caller = absl::StrCat("peer=", call.peer());
  if (const auto context = call.auth_context()) {
    for (const auto& name : context->FindPropertyValues("x509_common_name")) {
      absl::StrAppend(&caller, " certificate=\"",
                      absl::CHexEscape(ToStringView(name)), "\"");
    }
  }
  const absl::ReaderMutexLock lock(&mutex_);
  if (const Principal* principal =
          tokens_.FindPrincipal(GetAuthorizationHeader(call))) {
    absl::StrAppend(&caller, " token=\"", absl::CHexEscape(principal->name),
                    "\"");
  }
  return caller;
}

void AccessController::WriteAuditLog(absl::string_view caller,
                                     absl::string_view action,
                                     const absl::Status& status) const {
  const std::string line = absl::StrCat("audit: ", action, " ", caller);
  if (status.ok()) return spdlog::info("{}", line);
  log_mutex_.Lock();
  const std::optional<int64_t> suppressed_count =
      log_rate_limiter_.TryAcquire(GetSteadyTime());
  log_mutex_.Unlock();
  if (!suppressed_count) return;
  spdlog::warn("{} unlogged_failures={} failed: {}", line, *suppressed_count,
               status.ToString(absl::StatusToStringMode::kWithNoExtraData));
}

SecurityStats AccessController::stats() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return stats_;
}

}  // namespace gemmd
