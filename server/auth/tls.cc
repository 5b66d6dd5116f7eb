#include "server/auth/tls.h"

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_certificate_provider.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "common/base/status_macros.h"

namespace gemmd {
namespace {

constexpr int64_t kMaxPemBytes = 4 << 20;

std::string GetDescriptorPath(int descriptor) {
  return absl::StrCat("/proc/self/fd/", descriptor);
}

absl::StatusOr<File> CreateMemoryFile(absl::string_view text) {
  const int descriptor = memfd_create("tls", MFD_CLOEXEC);
  if (descriptor < 0) return MakeFileError("create", "a memfd");
  absl::StatusOr<File> file = File::Open(GetDescriptorPath(descriptor), O_RDWR);
  close(descriptor);
  if (file.ok()) GEMMD_RETURN_IF_ERROR(file->Write(text));
  return file;
}

// Atomic for readers that open GetDescriptorPath(file.descriptor()).
absl::Status ReplaceMemoryFile(const File& file, absl::string_view text) {
  GEMMD_ASSIGN_OR_RETURN(const File replacement, CreateMemoryFile(text));
  if (dup3(replacement.descriptor(), file.descriptor(), O_CLOEXEC) < 0) {
    return MakeFileError("replace", "a memfd");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TlsCredentials> TlsCredentials::Create(
    const SecurityOptions& options) {
  GEMMD_ASSIGN_OR_RETURN(File identity_copy, CreateMemoryFile(""));
  GEMMD_ASSIGN_OR_RETURN(File client_ca_copy, CreateMemoryFile(""));
  TlsCredentials credentials(options, std::move(identity_copy),
                             std::move(client_ca_copy));
  GEMMD_RETURN_IF_ERROR(credentials.Reload().status());
  return credentials;
}

TlsCredentials::TlsCredentials(const SecurityOptions& options,
                               File identity_copy, File client_ca_copy)
    : chain_{options.tls_cert},
      key_{options.tls_key},
      identity_copy_(std::move(identity_copy)),
      client_ca_path_(options.tls_client_ca),
      client_ca_copy_(std::move(client_ca_copy)) {}

absl::StatusOr<bool> TlsCredentials::Reload() {
  // Both always run: an invalid server identity must not delay a revocation.
  const absl::StatusOr<bool> is_identity_changed = ReloadIdentity();
  const absl::StatusOr<bool> is_client_ca_changed = ReloadClientCas();
  GEMMD_RETURN_IF_ERROR(is_identity_changed.status());
  GEMMD_RETURN_IF_ERROR(is_client_ca_changed.status());
  return *is_identity_changed || *is_client_ca_changed;
}

absl::StatusOr<bool> TlsCredentials::ReloadIdentity() {
  PemFile chain = {chain_.path};
  PemFile key = {key_.path};
  GEMMD_ASSIGN_OR_RETURN(chain.text, ReadFile(chain.path, kMaxPemBytes));
  GEMMD_ASSIGN_OR_RETURN(key.text, ReadFile(key.path, kMaxPemBytes));
  if (chain == chain_ && key == key_ && !chain.text.empty()) return false;
  GEMMD_ASSIGN_OR_RETURN(const absl::Time expiry,
                         ValidateIdentity(chain, key, absl::Now()));
  GEMMD_RETURN_IF_ERROR(
      ReplaceMemoryFile(identity_copy_, chain.text + "\n" + key.text));
  chain_ = std::move(chain);
  key_ = std::move(key);
  expiry_ = expiry;
  return true;
}

absl::StatusOr<bool> TlsCredentials::ReloadClientCas() {
  if (client_ca_path_.empty()) return false;
  const std::optional<std::string> previous_text =
      std::exchange(previous_client_ca_text_, std::nullopt);
  GEMMD_ASSIGN_OR_RETURN(const File file, File::Open(client_ca_path_));
  GEMMD_ASSIGN_OR_RETURN(const std::string text,
                         file.ReadHead(kMaxPemBytes + 1));
  previous_client_ca_text_ = text;
  if (text == applied_client_ca_text_) return false;

  const absl::Status status =
      std::ssize(text) <= kMaxPemBytes
          ? ValidateCaBundle({client_ca_path_, text})
          : absl::InvalidArgumentError(
                absl::StrCat(client_ca_path_, " is longer than the limit of ",
                             kMaxPemBytes, " bytes"));
  if (!status.ok() && text != previous_text) return status;
  CertificateSet certificates = ExtractCertificates(text);
  if (!status.ok()) {
    std::erase_if(certificates, [&](const std::string& certificate) {
      return !client_cas_.contains(certificate);
    });
  }
  applied_client_ca_text_.reset();
  GEMMD_RETURN_IF_ERROR(SetClientCas(std::move(certificates)));
  GEMMD_RETURN_IF_ERROR(status);
  applied_client_ca_text_ = text;
  return true;
}

absl::Status TlsCredentials::SetClientCas(CertificateSet certificates) {
  if (certificates == client_cas_) return absl::OkStatus();
  if (peer_verifier_ != nullptr ||
      !std::ranges::includes(certificates, client_cas_)) {
    peer_verifier_ = std::make_shared<PeerVerifier>(certificates);
  }
  std::string bundle = absl::StrJoin(certificates, "");
  // gRPC treats an empty bundle as a read error and keeps the previous CAs.
  if (bundle.empty()) {
    GEMMD_ASSIGN_OR_RETURN(bundle, GenerateKeylessCertificate());
  }
  GEMMD_RETURN_IF_ERROR(ReplaceMemoryFile(client_ca_copy_, bundle));
  client_cas_ = std::move(certificates);
  return absl::OkStatus();
}

std::shared_ptr<grpc::ServerCredentials>
TlsCredentials::CreateServerCredentials() const {
  namespace tls = grpc::experimental;
  const bool is_mutual = !client_ca_path_.empty();
  const std::string identity_path =
      GetDescriptorPath(identity_copy_.descriptor());
  tls::TlsServerCredentialsOptions options(
      std::make_shared<tls::FileWatcherCertificateProvider>(
          identity_path, identity_path,
          is_mutual ? GetDescriptorPath(client_ca_copy_.descriptor()) : "",
          /*refresh_interval_sec=*/1));
  options.watch_identity_key_cert_pairs();
  if (is_mutual) {
    options.watch_root_certs();
    options.set_cert_request_type(
        GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return tls::TlsServerCredentials(options);
}

}  // namespace gemmd
