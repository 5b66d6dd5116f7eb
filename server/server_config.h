// Settings derived from the flags, the device and the host.

#ifndef GEMMD_SERVER_SERVER_CONFIG_H_
#define GEMMD_SERVER_SERVER_CONFIG_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "server/engine/engine.h"
#include "server/memory_budget.h"
#include "server/options.h"
#include "server/scheduler/scheduler.h"
#include "server/transport/rpc_server.h"

namespace gemmd {

// The host resources that the process may use, after cgroup limits.
struct HostInfo {
  int64_t memory_bytes = 0;
  int core_count = 0;
};

struct ServerConfig {
  int stream_count = 0;
  MemoryBudget memory;
  WeightOptions weights;  // Its `cache_bytes` is `memory.cache_bytes`.
  RequestLimits limits;
  int scheduler_worker_count = 0;
  absl::Duration hang_timeout;
  RpcServer::Options rpc;
};

// Fails if ComputeMemoryBudget() fails. A pure function.
absl::StatusOr<ServerConfig> ResolveConfig(const DaemonOptions& options,
                                           const DeviceInfo& device,
                                           const HostInfo& host);

}  // namespace gemmd

#endif  // GEMMD_SERVER_SERVER_CONFIG_H_
