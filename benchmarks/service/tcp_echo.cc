#include "benchmarks/service/tcp_echo.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <span>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "benchmarks/service/matmul_problem.h"
#include "common/base/status_macros.h"

namespace gemmd::bench {
namespace {

constexpr int64_t kMaxTcpMessageBytes = int64_t{1} << 30;

// Converts the return value of a system call to a status.
absl::Status CheckSystemCall(int64_t result, const char* name) {
  return result < 0 ? absl::ErrnoToStatus(errno, name) : absl::OkStatus();
}

sockaddr_in MakeLoopbackAddress(int port) {
  sockaddr_in address = {};
  address.sin_family = AF_INET;
  address.sin_port = htons(static_cast<uint16_t>(port));
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  return address;
}

class TcpSocket {
 public:
  TcpSocket() : TcpSocket(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {}
  explicit TcpSocket(int descriptor) : descriptor_(descriptor) {}
  TcpSocket(const TcpSocket&) = delete;
  TcpSocket& operator=(const TcpSocket&) = delete;
  ~TcpSocket() { close(descriptor_); }

  int descriptor() const { return descriptor_; }

  absl::Status EnableNoDelay() const {
    const int enabled = 1;
    return CheckSystemCall(setsockopt(descriptor_, IPPROTO_TCP, TCP_NODELAY,
                                      &enabled, sizeof(enabled)),
                           "setsockopt(TCP_NODELAY)");
  }

  absl::Status SendAll(std::span<const std::byte> bytes) const {
    while (!bytes.empty()) {
      const ssize_t sent_bytes = TEMP_FAILURE_RETRY(
          send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL));
      GEMMD_RETURN_IF_ERROR(CheckSystemCall(sent_bytes, "send"));
      bytes = bytes.subspan(sent_bytes);
    }
    return absl::OkStatus();
  }

  absl::Status ReceiveAll(std::span<std::byte> bytes) const {
    while (!bytes.empty()) {
      const ssize_t received_bytes =
          TEMP_FAILURE_RETRY(recv(descriptor_, bytes.data(), bytes.size(), 0));
      GEMMD_RETURN_IF_ERROR(CheckSystemCall(received_bytes, "recv"));
      if (received_bytes == 0) {
        return absl::UnavailableError("the peer closed the TCP connection");
      }
      bytes = bytes.subspan(received_bytes);
    }
    return absl::OkStatus();
  }

 private:
  const int descriptor_;
};

// Returns the error that ended the connection.
absl::Status EchoMessages(const TcpSocket& connection) {
  GEMMD_RETURN_IF_ERROR(connection.EnableNoDelay());
  int64_t message_bytes = 0;
  GEMMD_RETURN_IF_ERROR(connection.ReceiveAll(
      std::as_writable_bytes(std::span(&message_bytes, 1))));
  if (message_bytes < 1 || message_bytes > kMaxTcpMessageBytes) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the message size is %d bytes, expected 1 to %d",
                        message_bytes, kMaxTcpMessageBytes));
  }
  std::vector<std::byte> message(message_bytes);
  while (true) {
    GEMMD_RETURN_IF_ERROR(connection.ReceiveAll(message));
    GEMMD_RETURN_IF_ERROR(connection.SendAll(message));
  }
}

}  // namespace

absl::Status RunTcpEchoServer() {
  const TcpSocket listener;
  sockaddr_in address = MakeLoopbackAddress(0);
  auto* generic_address = reinterpret_cast<sockaddr*>(&address);
  socklen_t address_bytes = sizeof(address);
  GEMMD_RETURN_IF_ERROR(CheckSystemCall(
      bind(listener.descriptor(), generic_address, address_bytes), "bind"));
  GEMMD_RETURN_IF_ERROR(
      CheckSystemCall(listen(listener.descriptor(), 1), "listen"));
  GEMMD_RETURN_IF_ERROR(CheckSystemCall(
      getsockname(listener.descriptor(), generic_address, &address_bytes),
      "getsockname"));
  absl::PrintF("ready tcp=127.0.0.1:%d\n", ntohs(address.sin_port));
  std::fflush(stdout);
  while (true) {
    const TcpSocket connection(accept(listener.descriptor(), nullptr, nullptr));
    GEMMD_RETURN_IF_ERROR(CheckSystemCall(connection.descriptor(), "accept"));
    const absl::Status status = EchoMessages(connection);
    if (!absl::IsUnavailable(status)) {
      absl::FPrintF(stderr, "TCP echo server: %s\n", status.ToString());
    }
  }
}

absl::StatusOr<cli::RequestDriver> CreateTcpEchoDriver(
    const std::string& address, const Tensor& message) {
  int port = 0;
  if (!absl::SimpleAtoi(address.substr(address.rfind(':') + 1), &port)) {
    return absl::InvalidArgumentError("address has no port: " + address);
  }
  const sockaddr_in server_address = MakeLoopbackAddress(port);
  const auto connection = std::make_shared<TcpSocket>();
  GEMMD_RETURN_IF_ERROR(CheckSystemCall(
      connect(connection->descriptor(),
              reinterpret_cast<const sockaddr*>(&server_address),
              sizeof(server_address)),
      "connect"));
  GEMMD_RETURN_IF_ERROR(connection->EnableNoDelay());
  const int64_t message_bytes = GetByteCount(message.spec());
  GEMMD_RETURN_IF_ERROR(
      connection->SendAll(std::as_bytes(std::span(&message_bytes, 1))));
  const auto response = std::make_shared<std::vector<std::byte>>(message_bytes);
  cli::RequestDriver driver;
  driver.call = [connection, response, &message](int) -> absl::Status {
    GEMMD_RETURN_IF_ERROR(
        connection->SendAll({message.data(), response->size()}));
    return connection->ReceiveAll(*response);
  };
  driver.check = [response, &message](int) {
    return VerifyAndInvalidateResult(*response, message);
  };
  return driver;
}

}  // namespace gemmd::bench
