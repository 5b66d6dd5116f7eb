// The commands of gemmctl and their parsed flags. Each prints its result to
// stdout.

#ifndef GEMMD_CLIENT_CLI_COMMANDS_H_
#define GEMMD_CLIENT_CLI_COMMANDS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "client/cpp/client.h"

namespace gemmd::cli {

// `b`, `bias` and the scales are each a path, or "@" and a weight's name.
struct MatmulFlags {
  std::string a;
  std::string b;
  std::string c;
  std::string bias;
  std::string scale_a;
  std::string scale_b;
  std::string pinned_version;  // A version of B.
  std::optional<DType> dtype;  // A and B are converted to it if files.
  MatmulOptions options;
  std::string output;
  std::string indices;
};

struct PutFlags {
  std::vector<std::string> positional_args;  // NAME and FILE, or a checkpoint.
  std::optional<std::string> prefix;         // Set for a checkpoint.
  std::optional<DType> dtype;
  bool overwrite = false;
};

struct BenchFlags {
  std::string weight;  // If empty, B is a temporary random n x k weight.
  int64_t m = 1;
  int64_t n = 4096;
  int64_t k = 4096;
  std::optional<DType> dtype;
  bool send_b = false;
  MatmulOptions options;
  int caller_count = 64;
  double seconds = 5;
};

absl::Status RunMatmulCommand(client::Client& client, const MatmulFlags& flags);
absl::Status RunPutCommand(client::Client& client, const PutFlags& flags);
absl::Status RunGetCommand(client::Client& client,
                           const client::WeightRef& weight,
                           const std::string& output);
absl::Status RunListCommand(client::Client& client, const std::string& prefix);
absl::Status RunDeleteCommand(client::Client& client,
                              const std::vector<std::string>& names);
absl::Status RunStatusCommand(client::Client& client);
absl::Status RunBenchCommand(client::Client& client, const BenchFlags& flags);

}  // namespace gemmd::cli

#endif  // GEMMD_CLIENT_CLI_COMMANDS_H_
