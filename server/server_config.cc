#include "server/server_config.h"

#include <algorithm>

#include "common/base/status_macros.h"

namespace gemmd {
namespace {

struct DeviceDefaults {
  int stream_count;
  BatchLimits batch_limits;
};

// On an H100 a full batch takes about 0.3 ms of arithmetic or 0.2 ms of copies.
// On a CPU, where each batch repacks B, it takes tens of milliseconds.
constexpr DeviceDefaults kGpuDefaults = {.stream_count = 5,
                                         .batch_limits = {0x1p38, 8 << 20}};
constexpr DeviceDefaults kCpuDefaults = {.stream_count = 3,
                                         .batch_limits = {0x1p35, 64 << 20}};

RpcServer::Options MakeRpcOptions(const DaemonOptions& options,
                                  const MemoryBudget& memory, int core_count) {
  return {.listen = options.listen,
          .queue_count = options.rpc_thread_count > 0
                             ? options.rpc_thread_count
                             : std::clamp(core_count, 2, 16),
          .message_bytes = memory.max_message_bytes,
          .buffer_bytes = memory.rpc_buffer_bytes,
          .io_timeout = absl::Seconds(options.io_timeout_seconds),
          .connection_age = absl::Seconds(options.connection_age_seconds),
          .drain_timeout = absl::Seconds(options.drain_timeout_seconds)};
}

}  // namespace

absl::StatusOr<ServerConfig> ResolveConfig(const DaemonOptions& options,
                                           const DeviceInfo& device,
                                           const HostInfo& host) {
  const DeviceDefaults& defaults =
      device.is_discrete ? kGpuDefaults : kCpuDefaults;
  const int stream_count =
      options.stream_count > 0 ? options.stream_count : defaults.stream_count;
  GEMMD_ASSIGN_OR_RETURN(
      const MemoryBudget memory,
      ComputeMemoryBudget(options, {device, host.memory_bytes, stream_count}));
  const RpcServer::Options rpc =
      MakeRpcOptions(options, memory, host.core_count);
  WeightOptions weights = options.weights;
  weights.cache_bytes = memory.cache_bytes;
  // A result must fit the quota for unread responses: half of the staging size.
  const int64_t max_result_bytes =
      std::min(memory.max_message_bytes,
               memory.staging_bytes / 2 - 4 * AdmissionController::kAlignment);
  // A CPU does not hang, and no timeout suits every CPU's speed.
  const absl::Duration hang_timeout =
      device.is_discrete ? absl::Seconds(options.device_timeout_seconds)
                         : absl::InfiniteDuration();
  return ServerConfig{.stream_count = stream_count,
                      .memory = memory,
                      .weights = weights,
                      .limits = {.max_result_bytes = max_result_bytes,
                                 .max_operation_count = options.max_operations,
                                 .batch = defaults.batch_limits},
                      .scheduler_worker_count = stream_count + rpc.queue_count,
                      .hang_timeout = hang_timeout,
                      .rpc = rpc};
}

}  // namespace gemmd
