// The core count from which thread counts are derived.

#ifndef GEMMD_COMMON_BASE_CORE_COUNT_H_
#define GEMMD_COMMON_BASE_CORE_COUNT_H_

namespace gemmd {

// Returns the lower of the calling thread's CPU affinity count and the cgroup
// CPU quota in cores. std::thread::hardware_concurrency() ignores both. Reads
// procfs and cgroupfs, so it is not for the request path.
int GetUsableCoreCount();

}  // namespace gemmd

#endif  // GEMMD_COMMON_BASE_CORE_COUNT_H_
