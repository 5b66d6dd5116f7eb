// The assignment of CPUs to the benchmark's clients and servers.

#ifndef GEMMD_BENCHMARKS_SERVICE_CPU_PLACEMENT_H_
#define GEMMD_BENCHMARKS_SERVICE_CPU_PLACEMENT_H_

#include <vector>

#include "absl/status/statusor.h"

namespace gemmd::bench {

struct LogicalCpu {
  int index = 0;
  int core_id = 0;  // Equal for the hardware threads of one physical core.
};

struct CpuPlacement {
  std::vector<int> client_cpus;
  std::vector<int> server_cpus;
};

// Returns the CPUs in the calling thread's affinity mask.
absl::StatusOr<std::vector<LogicalCpu>> GetUsableCpus();

// Assigns all `cpus` to both clients and servers.
CpuPlacement ShareCpus(const std::vector<LogicalCpu>& cpus);

// Orders `cpus` by physical core, and assigns the first half to the clients and
// the rest to the servers. Fewer than 4 CPUs are shared.
CpuPlacement PartitionCpus(std::vector<LogicalCpu> cpus);

// Sets the calling thread's affinity mask, which new threads and child
// processes inherit.
absl::Status SetThreadAffinity(const std::vector<int>& cpus);

}  // namespace gemmd::bench

#endif  // GEMMD_BENCHMARKS_SERVICE_CPU_PLACEMENT_H_
