// Loads the client's TLS credentials and bearer token.

#ifndef GEMMD_CLIENT_CPP_INTERNAL_CREDENTIALS_H_
#define GEMMD_CLIENT_CPP_INTERNAL_CREDENTIALS_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/options.h"

namespace grpc {
class ChannelCredentials;
}

namespace gemmd::client {

// Errors name the invalid option or file.

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> ReadCredentials(
    const ClientOptions& options);

// Returns the bearer token, or "" if there is none.
absl::StatusOr<std::string> ReadToken(const ClientOptions& options);

}  // namespace gemmd::client

#endif  // GEMMD_CLIENT_CPP_INTERNAL_CREDENTIALS_H_
