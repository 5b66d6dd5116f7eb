#include "tests/support/daemon.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstdlib>
#include <map>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/clock.h"

namespace gemmd::e2e {

std::string GetTestDevice() {
  const char* device = std::getenv("GEMMD_TEST_DEVICE");
  return device != nullptr ? device : "cpu";
}

bool WaitUntil(absl::FunctionRef<bool()> condition) {
  const TimePoint deadline = GetSteadyTime() + absl::Seconds(20);
  while (GetSteadyTime() < deadline) {
    if (condition()) return true;
  }
  return false;
}

absl::StatusOr<std::unique_ptr<Daemon>> Daemon::Start(
    std::vector<std::string> flags, const std::string& program) {
  auto daemon = std::make_unique<Daemon>();
  const std::pair<std::string, std::string> default_flags[] = {
      {"--listen", "127.0.0.1:0"},
      {"--metrics-listen", "127.0.0.1:0"},
      {"--device", GetTestDevice()},
      {"--weights-dir", daemon->directory_.GetPath("weights")},
      {"--memory-bytes", "256MiB"},
      {"--weight-cache-bytes", "256MiB"}};
  for (const auto& flag : default_flags) {
    if (absl::c_none_of(flags, [&](const std::string& argument) {
          return absl::StartsWith(argument, flag.first);
        })) {
      flags.insert(flags.end(), {flag.first, flag.second});
    }
  }
  flags.insert(flags.begin(), GetBinaryPath(program));
  daemon->process_ = std::make_unique<Process>(flags);
  const std::optional<std::string> line = daemon->process_->ReadLine();
  if (!line) {
    const int exit_status = daemon->process_->WaitForExit();
    return absl::UnavailableError(absl::StrCat(
        "exit status ", exit_status, ": ", daemon->process_->ReadStderr()));
  }
  std::map<std::string, std::string> fields =
      absl::StrSplit(*line, absl::ByAnyChar(" ="));
  daemon->address_ = fields["grpc"];
  daemon->metrics_address_ = fields["metrics"];
  daemon->device_ = fields["device"];
  return daemon;
}

HttpReply Daemon::SendHttpGet(const std::string& path) const {
  const int port =
      std::stoi(metrics_address_.substr(metrics_address_.rfind(':') + 1));
  const sockaddr_in server_address = {.sin_family = AF_INET,
                                      .sin_port = htons(port),
                                      .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const std::string request = absl::StrCat("GET ", path, " HTTP/1.0\r\n\r\n");
  const int socket_fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  std::string response;
  if (connect(socket_fd, reinterpret_cast<const sockaddr*>(&server_address),
              sizeof(server_address)) == 0 &&
      send(socket_fd, request.data(), request.size(), MSG_NOSIGNAL) > 0) {
    char buffer[16384];
    for (ssize_t size; (size = read(socket_fd, buffer, sizeof(buffer))) > 0;) {
      response.append(buffer, size);
    }
  }
  close(socket_fd);
  const size_t header_end = response.find("\r\n\r\n");
  if (header_end == std::string::npos) return {};
  return {std::stoi(response.substr(response.find(' '), 4)),
          response.substr(header_end + 4)};
}

double Daemon::GetMetric(const std::string& name,
                         const std::string& label) const {
  const std::string metrics_text = SendHttpGet("/metrics").body;
  double sum = NAN;
  for (const absl::string_view line : absl::StrSplit(metrics_text, '\n')) {
    if (line.substr(0, line.find_first_of("{ ")) == name &&
        absl::StrContains(line, label)) {
      sum = (std::isnan(sum) ? 0 : sum) +
            std::stod(std::string(line.substr(line.rfind(' '))));
    }
  }
  return sum;
}

int Daemon::Stop() {
  process_->SendSignal(SIGTERM);
  return process_->WaitForExit();
}

}  // namespace gemmd::e2e
