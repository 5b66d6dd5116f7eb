// Validates PEM files before gRPC loads them, since gRPC fails every handshake
// after it loads an invalid one.
//
// InvalidArgument: the message names the file and the cause.

#ifndef GEMMD_SERVER_AUTH_CERTIFICATES_H_
#define GEMMD_SERVER_AUTH_CERTIFICATES_H_

#include <openssl/types.h>

#include <memory>
#include <set>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace gemmd {

struct PemFile {
  std::string path;
  std::string text;

  bool operator==(const PemFile&) const = default;
};

// Each element is one certificate in canonical PEM format.
using CertificateSet = std::set<std::string>;

// Checks that `key` matches the leaf certificate of `chain`, and that the leaf
// has not expired at `now`. Returns the earliest expiry time in `chain`.
absl::StatusOr<absl::Time> ValidateIdentity(const PemFile& chain,
                                            const PemFile& key, absl::Time now);

// Checks that `bundle` has at least one certificate and no malformed one.
absl::Status ValidateCaBundle(const PemFile& bundle);

// Returns the well-formed certificates in `text`, and ignores everything else.
CertificateSet ExtractCertificates(absl::string_view text);

// Returns a self-signed certificate whose private key has been discarded. As a
// CA bundle, it trusts no peer.
absl::StatusOr<std::string> GenerateKeylessCertificate();

// Verifies the certificate chains of established connections, and caches the
// results. Thread-safe.
class PeerVerifier {
 public:
  explicit PeerVerifier(const CertificateSet& ca_certificates);

  // `chain` is in PEM format, leaf first. Ignores validity periods.
  bool IsTrusted(const std::string& chain);

 private:
  bool VerifyChain(absl::string_view chain) const;

  const std::unique_ptr<X509_STORE, void (*)(X509_STORE*)> store_;
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, bool> cached_results_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_AUTH_CERTIFICATES_H_
