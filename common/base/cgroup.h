// The memory limit and CPU quota of the process's cgroups, v1 and v2.

#ifndef GEMMD_COMMON_BASE_CGROUP_H_
#define GEMMD_COMMON_BASE_CGROUP_H_

#include <cstdint>
#include <limits>
#include <string>

namespace gemmd {

struct CgroupLimits {
  static constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

  int64_t memory_bytes = kUnlimited;
  int64_t core_count = kUnlimited;  // CPU quota / period, rounded up.
};

// Returns the lowest limits among the process's cgroups and their ancestors.
// Both are positive. A missing or malformed file sets no limit. /proc and the
// cgroup mount points are resolved under `root_directory`.
CgroupLimits ReadCgroupLimits(const std::string& root_directory = "");

// Returns the lower of the physical memory size and the cgroup memory limit.
int64_t GetUsableMemoryBytes();

}  // namespace gemmd

#endif  // GEMMD_COMMON_BASE_CGROUP_H_
