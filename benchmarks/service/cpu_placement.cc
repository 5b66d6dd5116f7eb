#include "benchmarks/service/cpu_placement.h"

#include <sched.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <string>

#include "absl/strings/str_cat.h"

namespace gemmd::bench {
namespace {

// Returns the lowest CPU index of the physical core that has `cpu_index`.
int ReadCoreId(int cpu_index) {
  std::ifstream siblings(absl::StrCat("/sys/devices/system/cpu/cpu", cpu_index,
                                      "/topology/thread_siblings_list"));
  int core_id = 0;
  return siblings >> core_id ? core_id : cpu_index;
}

}  // namespace

absl::StatusOr<std::vector<LogicalCpu>> GetUsableCpus() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof(mask), &mask) != 0) {
    return absl::ErrnoToStatus(errno, "sched_getaffinity failed");
  }
  std::vector<LogicalCpu> cpus;
  for (int i = 0; i < CPU_SETSIZE; ++i) {
    if (CPU_ISSET(i, &mask)) cpus.push_back({i, ReadCoreId(i)});
  }
  return cpus;
}

CpuPlacement ShareCpus(const std::vector<LogicalCpu>& cpus) {
  std::vector<int> indices(cpus.size());
  std::ranges::transform(cpus, indices.begin(), &LogicalCpu::index);
  return {indices, indices};
}

CpuPlacement PartitionCpus(std::vector<LogicalCpu> cpus) {
  if (cpus.size() < 4) return ShareCpus(cpus);
  std::ranges::stable_sort(cpus, {}, &LogicalCpu::core_id);
  CpuPlacement placement;
  for (size_t i = 0; i < cpus.size(); ++i) {
    (i < cpus.size() / 2 ? placement.client_cpus : placement.server_cpus)
        .push_back(cpus[i].index);
  }
  return placement;
}

absl::Status SetThreadAffinity(const std::vector<int>& cpus) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const int index : cpus) CPU_SET(index, &mask);
  if (sched_setaffinity(0, sizeof(mask), &mask) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "sched_setaffinity failed");
}

}  // namespace gemmd::bench
