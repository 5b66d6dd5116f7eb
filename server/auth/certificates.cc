#include "server/auth/certificates.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <ctime>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/base/status_macros.h"

namespace gemmd {
namespace {

template <auto kFreeFunction>
struct Deleter {
  void operator()(auto* object) const { kFreeFunction(object); }
};

void FreeCertificateStack(STACK_OF(X509) * stack) { sk_X509_free(stack); }

using Bio = std::unique_ptr<BIO, Deleter<BIO_free>>;
using Certificate = std::unique_ptr<X509, Deleter<X509_free>>;
using CertificateStack =
    std::unique_ptr<STACK_OF(X509), Deleter<FreeCertificateStack>>;
using PrivateKey = std::unique_ptr<EVP_PKEY, Deleter<EVP_PKEY_free>>;
using SslContext = std::unique_ptr<SSL_CTX, Deleter<SSL_CTX_free>>;
using VerifyContext =
    std::unique_ptr<X509_STORE_CTX, Deleter<X509_STORE_CTX_free>>;

Bio CreateReadBio(absl::string_view text) {
  ERR_clear_error();
  return Bio(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

// OpenSSL's default callback would prompt on the terminal.
int RejectPasswordRequest(char*, int, int, void*) { return -1; }

Certificate ReadNextCertificate(const Bio& bio) {
  return Certificate(
      PEM_read_bio_X509(bio.get(), nullptr, RejectPasswordRequest, nullptr));
}

absl::Status MakeOpenSslError(absl::string_view subject,
                              absl::string_view description) {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return absl::InvalidArgumentError(
      absl::StrFormat("%s %s (%s)", subject, description,
                      reason != nullptr ? reason : "no detail"));
}

absl::StatusOr<std::vector<Certificate>> ParseCertificates(
    const PemFile& file) {
  const Bio bio = CreateReadBio(file.text);
  std::vector<Certificate> certificates;
  while (Certificate certificate = ReadNextCertificate(bio)) {
    certificates.push_back(std::move(certificate));
  }
  if (certificates.empty() ||
      ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    return MakeOpenSslError(file.path,
                            "does not contain complete PEM certificates");
  }
  ERR_clear_error();
  return certificates;
}

// Parses each PEM block separately, so a malformed block hides no other.
std::vector<Certificate> ParseWellFormedCertificates(absl::string_view text) {
  std::vector<Certificate> certificates;
  while (!text.empty()) {
    const size_t newline_offset = text.find("\n-----BEGIN");
    const absl::string_view block = text.substr(
        0, newline_offset == text.npos ? text.size() : newline_offset + 1);
    if (Certificate certificate = ReadNextCertificate(CreateReadBio(block))) {
      certificates.push_back(std::move(certificate));
    }
    text.remove_prefix(block.size());
  }
  ERR_clear_error();
  return certificates;
}

// Returns an empty string on failure.
std::string SerializeCertificate(const Certificate& certificate) {
  const Bio bio(BIO_new(BIO_s_mem()));
  if (PEM_write_bio_X509(bio.get(), certificate.get()) != 1) return "";
  char* data = nullptr;
  const size_t size = BIO_get_mem_data(bio.get(), &data);
  return {data, size};
}

absl::Time GetExpiryTime(const Certificate& certificate) {
  std::tm time = {};
  ASN1_TIME_to_tm(X509_get0_notAfter(certificate.get()), &time);
  return absl::FromTM(time, absl::UTCTimeZone());
}

}  // namespace

absl::StatusOr<absl::Time> ValidateIdentity(const PemFile& chain,
                                            const PemFile& key,
                                            absl::Time now) {
  GEMMD_ASSIGN_OR_RETURN(const auto certificates, ParseCertificates(chain));
  const PrivateKey private_key(PEM_read_bio_PrivateKey(
      CreateReadBio(key.text).get(), nullptr, RejectPasswordRequest, nullptr));
  if (private_key == nullptr) {
    return MakeOpenSslError(
        key.path, "contains no unencrypted private key in PEM format");
  }
  const SslContext context(SSL_CTX_new(TLS_server_method()));
  if (SSL_CTX_use_cert_and_key(context.get(), certificates[0].get(),
                               private_key.get(), nullptr, 1) != 1) {
    return MakeOpenSslError(chain.path,
                            "cannot be used with the key in " + key.path);
  }
  absl::Time expiry = GetExpiryTime(certificates[0]);
  if (expiry < now) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s expired at %s; renew it", chain.path,
                        absl::FormatTime(expiry, absl::UTCTimeZone())));
  }
  for (const Certificate& certificate : certificates) {
    expiry = std::min(expiry, GetExpiryTime(certificate));
  }
  return expiry;
}

absl::Status ValidateCaBundle(const PemFile& bundle) {
  return ParseCertificates(bundle).status();
}

CertificateSet ExtractCertificates(absl::string_view text) {
  CertificateSet certificates;
  for (const Certificate& certificate : ParseWellFormedCertificates(text)) {
    certificates.insert(SerializeCertificate(certificate));
  }
  return certificates;
}

absl::StatusOr<std::string> GenerateKeylessCertificate() {
  const PrivateKey key(EVP_EC_gen("P-256"));
  const Certificate certificate(X509_new());
  X509* const x509 = certificate.get();
  if (key == nullptr || x509 == nullptr ||
      X509_gmtime_adj(X509_getm_notBefore(x509), 0) == nullptr ||
      X509_gmtime_adj(X509_getm_notAfter(x509), 0) == nullptr ||
      X509_set_pubkey(x509, key.get()) != 1 ||
      X509_sign(x509, key.get(), EVP_sha256()) <= 0) {
    return MakeOpenSslError("a placeholder CA", "cannot be generated");
  }
  return SerializeCertificate(certificate);
}

PeerVerifier::PeerVerifier(const CertificateSet& ca_certificates)
    : store_(X509_STORE_new(), X509_STORE_free) {
  // The TLS handshake has checked the validity period.
  X509_STORE_set_flags(store_.get(), X509_V_FLAG_NO_CHECK_TIME);
  for (const std::string& text : ca_certificates) {
    X509_STORE_add_cert(store_.get(),
                        ReadNextCertificate(CreateReadBio(text)).get());
  }
}

bool PeerVerifier::IsTrusted(const std::string& chain) {
  constexpr size_t kMaxCacheEntryCount = 4096;
  const absl::MutexLock lock(&mutex_);
  if (cached_results_.size() == kMaxCacheEntryCount) cached_results_.clear();
  const auto [entry, is_inserted] = cached_results_.try_emplace(chain);
  if (is_inserted) entry->second = VerifyChain(chain);
  return entry->second;
}

bool PeerVerifier::VerifyChain(absl::string_view chain) const {
  const std::vector<Certificate> certificates =
      ParseWellFormedCertificates(chain);
  if (certificates.empty()) return false;
  const CertificateStack intermediates(sk_X509_new_null());
  for (const Certificate& certificate : certificates) {
    sk_X509_push(intermediates.get(), certificate.get());
  }
  const VerifyContext context(X509_STORE_CTX_new());
  const bool is_trusted =
      X509_STORE_CTX_init(context.get(), store_.get(), certificates[0].get(),
                          intermediates.get()) == 1 &&
      X509_verify_cert(context.get()) == 1;
  ERR_clear_error();
  return is_trusted;
}

}  // namespace gemmd
