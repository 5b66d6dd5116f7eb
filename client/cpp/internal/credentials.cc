#include "client/cpp/internal/credentials.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/file.h"
#include "common/base/status_macros.h"
#include "grpcpp/security/credentials.h"

namespace gemmd::client {
namespace {

constexpr int64_t kMaxFileBytes = 16 << 20;

absl::StatusOr<std::string> ReadPem(absl::string_view option,
                                    const std::string& path) {
  if (path.empty()) return "";
  GEMMD_ASSIGN_OR_RETURN(std::string pem, ReadFile(path, kMaxFileBytes));
  if (absl::StrContains(pem, "-----BEGIN ")) return pem;
  return absl::InvalidArgumentError(
      absl::StrCat(option, " ", path, " is not a PEM file"));
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> ReadCredentials(
    const ClientOptions& options) {
  if (options.cert_file.empty() != options.key_file.empty()) {
    return absl::InvalidArgumentError(
        "only one of cert_file and key_file is set; mutual TLS needs both");
  }
  if (!options.tls && options.ca_file.empty() && options.cert_file.empty()) {
    return grpc::InsecureChannelCredentials();
  }
  grpc::SslCredentialsOptions tls;
  GEMMD_ASSIGN_OR_RETURN(tls.pem_root_certs,
                         ReadPem("ca_file", options.ca_file));
  GEMMD_ASSIGN_OR_RETURN(tls.pem_cert_chain,
                         ReadPem("cert_file", options.cert_file));
  GEMMD_ASSIGN_OR_RETURN(tls.pem_private_key,
                         ReadPem("key_file", options.key_file));
  return grpc::SslCredentials(tls);
}

absl::StatusOr<std::string> ReadToken(const ClientOptions& options) {
  std::string token = options.token;
  if (!options.token_file.empty()) {
    GEMMD_ASSIGN_OR_RETURN(token, ReadFile(options.token_file, kMaxFileBytes));
  }
  absl::StripAsciiWhitespace(&token);
  if (std::all_of(token.begin(), token.end(), absl::ascii_isgraph)) {
    return token;
  }
  return absl::InvalidArgumentError(
      "the token contains a space, a line break or a non-ASCII character; pass "
      "only the token, without its name or role");
}

}  // namespace gemmd::client
