// Exclusive ownership of a Unix socket address.

#ifndef GEMMD_SERVER_AUTH_UNIX_SOCKET_H_
#define GEMMD_SERVER_AUTH_UNIX_SOCKET_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "common/base/file.h"

namespace gemmd {

struct UnixSocketAddress {
  std::string path;
  bool is_abstract = false;

  bool operator==(const UnixSocketAddress&) const = default;
};

// Returns the socket that a gRPC server binds for `listen`: "unix:PATH",
// "unix://PATH" or "unix-abstract:NAME". Returns nullopt for a TCP address.
std::optional<UnixSocketAddress> ParseUnixSocketAddress(
    absl::string_view listen);

// gRPC unlinks a socket file before it binds and again at shutdown, even if
// another process listens there. This takes an flock on "PATH.lock"; keep the
// returned file open until the server is destroyed. A stale socket file is
// accepted. Returns nullopt for a TCP or abstract address, which needs no lock.
//
// FailedPrecondition: another process listens on the socket or holds the lock.
// InvalidArgument:    the path is empty or too long.
absl::StatusOr<std::optional<File>> LockUnixSocket(absl::string_view listen);

}  // namespace gemmd

#endif  // GEMMD_SERVER_AUTH_UNIX_SOCKET_H_
