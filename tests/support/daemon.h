// A gemmd process that listens on loopback, for tests and benchmarks.

#ifndef GEMMD_TESTS_SUPPORT_DAEMON_H_
#define GEMMD_TESTS_SUPPORT_DAEMON_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tests/support/process.h"
#include "tests/support/temporary_directory.h"

namespace gemmd::e2e {

// Returns the environment variable GEMMD_TEST_DEVICE, or "cpu" if it is unset.
std::string GetTestDevice();

// Polls `condition` until it is true. Returns false after a 20 s timeout.
bool WaitUntil(absl::FunctionRef<bool()> condition);

struct HttpReply {
  int status = 0;  // HTTP status code, or 0 if there is no response.
  std::string body;
};

class Daemon {
 public:
  // Starts `program` and blocks until it is ready. Unless `flags` override
  // them, it uses ephemeral ports, GetTestDevice(), an empty weights directory,
  // and 256 MiB each for --memory-bytes and --weight-cache-bytes. If the
  // process exits first, the error contains its exit status and stderr.
  static absl::StatusOr<std::unique_ptr<Daemon>> Start(
      std::vector<std::string> flags = {},
      const std::string& program = "gemmd");

  Process& process() { return *process_; }
  const std::string& address() const { return address_; }  // HOST:PORT
  const std::string& metrics_address() const { return metrics_address_; }
  const std::string& device() const { return device_; }

  HttpReply SendHttpGet(const std::string& path) const;

  // Returns the sum of the series of metric `name` whose labels contain
  // `label`, such as `code="OK"`, or NaN if no series matches.
  double GetMetric(const std::string& name,
                   const std::string& label = "") const;

  // Sends SIGTERM, and returns the exit status.
  int Stop();

 private:
  TemporaryDirectory directory_;
  std::unique_ptr<Process> process_;
  std::string address_;
  std::string metrics_address_;
  std::string device_;
};

}  // namespace gemmd::e2e

#endif  // GEMMD_TESTS_SUPPORT_DAEMON_H_
