#include "common/base/core_count.h"

#include <sched.h>

#include <algorithm>
#include <cstdint>

#include "common/base/cgroup.h"

namespace gemmd {

int GetUsableCoreCount() {
  cpu_set_t affinity;
  const int affinity_core_count =
      sched_getaffinity(0, sizeof(affinity), &affinity) == 0
          ? CPU_COUNT(&affinity)
          : CPU_SETSIZE;
  return static_cast<int>(
      std::min<int64_t>(affinity_core_count, ReadCgroupLimits().core_count));
}

}  // namespace gemmd
