#include "server/auth/unix_socket.h"

#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "common/base/status_macros.h"

namespace gemmd {
namespace {

// Like gRPC, leaves an invalid escape sequence unchanged.
std::string DecodePercentEscapes(absl::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '%' && i + 2 < text.size() &&
        absl::ascii_isxdigit(text[i + 1]) &&
        absl::ascii_isxdigit(text[i + 2])) {
      decoded += static_cast<char>(
          std::stoi(std::string(text.substr(i + 1, 2)), nullptr, 16));
      i += 2;
    } else {
      decoded += text[i];
    }
  }
  return decoded;
}

absl::Status MakeSocketInUseError(const UnixSocketAddress& address) {
  return absl::FailedPreconditionError(absl::StrFormat(
      "--listen: the Unix socket %s%s is in use by another process; stop that "
      "process or choose another path",
      address.is_abstract ? "@" : "", absl::CHexEscape(address.path)));
}

// Detects a listener that holds no lock file, such as another program.
absl::Status CheckNoListener(const UnixSocketAddress& address) {
  sockaddr_un socket_address = {.sun_family = AF_UNIX};
  constexpr size_t kMaxPathBytes = sizeof(socket_address.sun_path) - 1;
  if (address.path.empty() || address.path.size() > kMaxPathBytes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--listen: the Unix socket path \"%s\" has %d bytes; expected 1 to %d",
        absl::CHexEscape(address.path), address.path.size(), kMaxPathBytes));
  }
  // An abstract name follows a null byte, and a path precedes one.
  std::ranges::copy(address.path,
                    socket_address.sun_path + (address.is_abstract ? 1 : 0));
  const auto address_bytes = static_cast<socklen_t>(
      offsetof(sockaddr_un, sun_path) + address.path.size() + 1);
  const int descriptor =
      socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (descriptor < 0) return MakeFileError("create", "a Unix socket");
  absl::Status status;
  // EAGAIN means that the listener's backlog is full.
  if (connect(descriptor, reinterpret_cast<const sockaddr*>(&socket_address),
              address_bytes) == 0 ||
      errno == EAGAIN) {
    status = MakeSocketInUseError(address);
  } else if (errno != ECONNREFUSED && errno != ENOENT) {
    status = MakeFileError("check the --listen socket", address.path);
  }
  close(descriptor);
  return status;
}

}  // namespace

std::optional<UnixSocketAddress> ParseUnixSocketAddress(
    absl::string_view listen) {
  // grpc::ServerBuilder removes this scheme from any listening address.
  if (absl::ConsumePrefix(&listen, "dns:")) {
    while (absl::ConsumePrefix(&listen, "/")) {
    }
  }
  const std::string decoded = DecodePercentEscapes(listen);
  absl::string_view path = decoded;
  if (absl::ConsumePrefix(&path, "unix-abstract:")) {
    return UnixSocketAddress{std::string(path), /*is_abstract=*/true};
  }
  if (!absl::ConsumePrefix(&path, "unix:")) return std::nullopt;
  return UnixSocketAddress{std::string(path.substr(0, path.find('\0')))};
}

absl::StatusOr<std::optional<File>> LockUnixSocket(absl::string_view listen) {
  const std::optional<UnixSocketAddress> address =
      ParseUnixSocketAddress(listen);
  if (!address) return std::nullopt;
  GEMMD_RETURN_IF_ERROR(CheckNoListener(*address));
  // bind() is exclusive for an abstract name.
  if (address->is_abstract) return std::nullopt;

  // The lock file is never removed: two processes could then lock two inodes.
  GEMMD_ASSIGN_OR_RETURN(
      File lock_file,
      File::Open(address->path + ".lock", O_RDONLY | O_CREAT | O_NOFOLLOW));
  if (flock(lock_file.descriptor(), LOCK_EX | LOCK_NB) == 0) return lock_file;
  return errno == EWOULDBLOCK ? MakeSocketInUseError(*address)
                              : MakeFileError("lock", lock_file.path());
}

}  // namespace gemmd
