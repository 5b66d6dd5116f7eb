// A certificate authority with a new key for each test.

#ifndef GEMMD_TESTS_SUPPORT_CERTIFICATE_AUTHORITY_H_
#define GEMMD_TESTS_SUPPORT_CERTIFICATE_AUTHORITY_H_

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "tests/support/process.h"
#include "tests/support/temporary_directory.h"

namespace gemmd::e2e {

// Generates keys and certificates with the openssl command.
class TestCertificateAuthority {
 public:
  struct Identity {
    std::string cert;  // Both are paths of PEM files.
    std::string key;
  };

  TestCertificateAuthority() : ca_identity_(CreateIdentity("authority", {})) {}

  const std::string& cert() const { return ca_identity_.cert; }

  // Returns a key and a certificate that is valid for 127.0.0.1.
  Identity IssueCertificate(const std::string& common_name,
                            int validity_days = 1) const {
    return CreateIdentity(common_name,
                          {"-CA", ca_identity_.cert, "-CAkey", ca_identity_.key,
                           "-days", std::to_string(validity_days), "-addext",
                           "subjectAltName=IP:127.0.0.1"});
  }

 private:
  Identity CreateIdentity(const std::string& common_name,
                          std::vector<std::string> arguments) const {
    Identity identity = {directory_.GetPath(common_name + ".crt"),
                         directory_.GetPath(common_name + ".key")};
    arguments.insert(
        arguments.begin(),
        {"openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt",
         "ec_paramgen_curve:P-256", "-subj", "/CN=" + common_name, "-out",
         identity.cert, "-keyout", identity.key});
    Process openssl(arguments);
    EXPECT_EQ(openssl.WaitForExit(), 0) << openssl.ReadStderr();
    return identity;
  }

  const TemporaryDirectory directory_;
  const Identity ca_identity_;
};

}  // namespace gemmd::e2e

#endif  // GEMMD_TESTS_SUPPORT_CERTIFICATE_AUTHORITY_H_
