#include "benchmarks/service/benchmark_config.h"

#include <algorithm>
#include <ctime>

#include "client/cpp/client.h"
#include "common/base/status_macros.h"

namespace gemmd::bench {

client::ClientOptions MakeClientOptions(int connection_count,
                                        const ServerEndpoint& server) {
  client::ClientOptions options = server.options;
  options.connections = connection_count;
  return options;
}

double GetCpuSeconds(pid_t pid) {
  clockid_t clock = 0;
  timespec time = {};
  if (clock_getcpuclockid(pid, &clock) == 0) clock_gettime(clock, &time);
  return absl::ToDoubleSeconds(absl::DurationFromTimespec(time));
}

absl::Status PutWeights(const LoadSpec& load_spec,
                        const ServerEndpoint& server) {
  GEMMD_ASSIGN_OR_RETURN(auto client, client::Client::Create(server.options));
  for (size_t i = 0; i < load_spec.weight_names.size(); ++i) {
    GEMMD_RETURN_IF_ERROR(
        client.Put(load_spec.weight_names[i], load_spec.problems[i].b.view())
            .status());
  }
  return absl::OkStatus();
}

absl::StatusOr<LoadSpec> PrepareSharedWeight(
    const BenchmarkConfig& config, const std::vector<int64_t>& row_counts) {
  LoadSpec largest;
  largest.weight_names = {"shared"};
  GEMMD_ASSIGN_OR_RETURN(
      largest.problems.emplace_back(),
      MakeMatmulProblem({DType::kBF16, std::ranges::max(row_counts),
                         config.size, config.size},
                        0));
  GEMMD_RETURN_IF_ERROR(PutWeights(largest, config.gemmd_server));
  GEMMD_RETURN_IF_ERROR(PutWeights(largest, config.baseline_server));
  LoadSpec load_spec;
  for (const int64_t row_count : row_counts) {
    GEMMD_ASSIGN_OR_RETURN(load_spec.problems.emplace_back(),
                           CopyFirstRows(largest.problems[0], row_count));
    load_spec.weight_names.push_back(largest.weight_names[0]);
  }
  return load_spec;
}

}  // namespace gemmd::bench
