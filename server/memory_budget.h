// Divides host and device memory among the daemon's buffers.

#ifndef GEMMD_SERVER_MEMORY_BUDGET_H_
#define GEMMD_SERVER_MEMORY_BUDGET_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "server/options.h"

namespace gemmd {

struct MemoryResources {
  DeviceInfo device;
  int64_t host_bytes = 0;  // The physical size or the cgroup limit.
  int stream_count = 1;
};

struct MemoryBudget {
  // Pinned memory for requests. A GPU has a device buffer of the same size.
  int64_t staging_bytes = 0;

  // Per stream. Its size changes no result: a smaller workspace splits a GEMM
  // into more launches. Below kDefaultWorkspaceBytes, a GPU rejects a k for
  // which one packed row of A and one packed column of B do not fit.
  int64_t workspace_bytes = 0;

  int64_t cache_bytes = 0;  // Device memory for weights.
  int64_t max_message_bytes = 0;
  int64_t rpc_buffer_bytes = 0;  // gRPC's ResourceQuota.

  bool operator==(const MemoryBudget&) const = default;
};

// Returns sizes whose total, with the overhead of the process and of CUDA, fits
// both memories. A size that `options` sets is returned unchanged, and the
// defaults are reduced as necessary. A pure function.
//
// ResourceExhausted: the minimum sizes do not fit. The message lists them.
absl::StatusOr<MemoryBudget> ComputeMemoryBudget(
    const DaemonOptions& options, const MemoryResources& resources);

}  // namespace gemmd

#endif  // GEMMD_SERVER_MEMORY_BUDGET_H_
