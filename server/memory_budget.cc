#include "server/memory_budget.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/integer_math.h"
#include "common/base/status_macros.h"
#include "server/weights/cache/weight_loader.h"

namespace gemmd {
namespace {

constexpr int64_t kMiB = 1 << 20;

constexpr int64_t kMaxDefaultStagingBytes = 4096 * kMiB;
constexpr int64_t kMaxDefaultMessageBytes = 512 * kMiB;

// gRPC resets streams once its buffers exceed their quota, and the flow control
// window of one fast upload exceeds 10 MiB.
constexpr int64_t kPreferredRpcBufferBytes = 256 * kMiB;

// No default is reduced below these.
constexpr MemoryBudget kMinBudget = {.staging_bytes = 16 * kMiB,
                                     .workspace_bytes = 8 * kMiB,
                                     .cache_bytes = 8 * kMiB,
                                     .max_message_bytes = kMinMessageBytes,
                                     .rpc_buffer_bytes = 32 * kMiB};

// Allowances for memory that is not budgeted explicitly.
constexpr int64_t kProcessHostBytes = 64 * kMiB;  // Code, stacks and heap.
constexpr int64_t kCudaHostBytes = 384 * kMiB;    // The driver and runtime.
// Allocated after DeviceInfo::free_bytes is read: lazily loaded modules, thread
// local memory and page tables.
constexpr int64_t kCudaDeviceBytes = 256 * kMiB;
// Per CUDA stream, in both host and device memory: 4 MiB of launch tables, and
// rounding to the 2 MiB allocation granularity.
constexpr int64_t kCudaStreamBytes = 8 * kMiB;

// The consumers of one memory: host or device.
struct MemoryUsage {
  struct Item {
    const char* description;
    int64_t bytes;
  };

  int64_t GetRemainingBytes() const {
    int64_t remaining_bytes = capacity_bytes;
    for (const Item& item : items) remaining_bytes -= item.bytes;
    return remaining_bytes;
  }

  int64_t capacity_bytes = 0;
  std::vector<Item> items;
};

int64_t GetCudaStreamBytes(const MemoryResources& resources) {
  return (resources.stream_count + kWeightLoaderCount) * kCudaStreamBytes;
}

void AddDeviceBuffers(const MemoryBudget& budget, int stream_count,
                      MemoryUsage& usage) {
  usage.items.push_back(
      {"weight cache (--weight-cache-bytes)", budget.cache_bytes});
  usage.items.push_back(
      {"stream workspaces (--lanes)", stream_count * budget.workspace_bytes});
}

MemoryUsage GetHostUsage(const MemoryBudget& budget,
                         const MemoryResources& resources) {
  // The fraction allows for heap fragmentation and kernel memory.
  int64_t overhead_bytes =
      kProcessHostBytes + resources.host_bytes / 32 +
      kWeightLoaderCount * GetMaxLoaderStagingBytes(resources.device);
  if (resources.device.is_discrete) {
    overhead_bytes += kCudaHostBytes + GetCudaStreamBytes(resources);
  }
  // AdmissionController grants half of the staging size in pageable memory.
  MemoryUsage usage = {resources.host_bytes,
                       {{"staging and pageable buffers (1.5 * --memory-bytes)",
                         budget.staging_bytes / 2 * 3},
                        {"gRPC buffers (at least 2 * --max-message-bytes)",
                         budget.rpc_buffer_bytes},
                        {"process overhead", overhead_bytes}}};
  if (!resources.device.is_discrete) {
    AddDeviceBuffers(budget, resources.stream_count, usage);
  }
  return usage;
}

// On a CPU, device memory is host memory.
MemoryUsage GetDeviceUsage(const MemoryBudget& budget,
                           const MemoryResources& resources) {
  if (!resources.device.is_discrete) return GetHostUsage(budget, resources);
  MemoryUsage usage = {
      resources.device.free_bytes,
      {{"staging buffer (--memory-bytes)", budget.staging_bytes},
       {"CUDA overhead", kCudaDeviceBytes + GetCudaStreamBytes(resources)}}};
  AddDeviceBuffers(budget, resources.stream_count, usage);
  return usage;
}

int64_t RoundDownToMiB(int64_t bytes) { return bytes / kMiB * kMiB; }

// `explicit_bytes` is a flag's value, or 0 if the flag is unset.
int64_t SelectSize(int64_t explicit_bytes, int64_t default_bytes,
                   int64_t min_bytes) {
  return explicit_bytes > 0
             ? explicit_bytes
             : std::max(RoundDownToMiB(default_bytes), min_bytes);
}

// The default cache size here is only what the other defaults must leave free.
MemoryBudget MakePreferredBudget(const DaemonOptions& options,
                                 const MemoryResources& resources) {
  const int64_t device_bytes = resources.device.free_bytes;
  const int64_t host_bytes = resources.host_bytes;
  const int64_t total_workspace_bytes =
      device_bytes / (resources.device.is_discrete ? 4 : 8);
  MemoryBudget budget = {
      .staging_bytes = SelectSize(
          options.memory_bytes,
          std::min({kMaxDefaultStagingBytes, device_bytes / 8, host_bytes / 3}),
          kMinBudget.staging_bytes),
      .workspace_bytes = std::clamp(
          RoundDownToMiB(total_workspace_bytes / resources.stream_count),
          kMinBudget.workspace_bytes, kDefaultWorkspaceBytes),
      .cache_bytes = SelectSize(options.weights.cache_bytes, device_bytes / 4,
                                kMinBudget.cache_bytes),
      .max_message_bytes =
          SelectSize(options.max_message_bytes,
                     std::min(kMaxDefaultMessageBytes, host_bytes / 8),
                     kMinBudget.max_message_bytes)};
  budget.rpc_buffer_bytes =
      std::max({budget.staging_bytes / 2, 2 * budget.max_message_bytes,
                std::min(kPreferredRpcBufferBytes, host_bytes / 4),
                kMinBudget.rpc_buffer_bytes});
  return budget;
}

// Reduces by 1/16 each default that is allocated from an exceeded memory.
MemoryBudget ReduceDefaults(MemoryBudget budget, const DaemonOptions& options,
                            const MemoryResources& resources) {
  const bool is_host_exceeded =
      GetHostUsage(budget, resources).GetRemainingBytes() < 0;
  const bool is_device_exceeded =
      GetDeviceUsage(budget, resources).GetRemainingBytes() < 0;
  const auto reduce_size = [&](int64_t MemoryBudget::* size,
                               int64_t explicit_bytes) {
    budget.*size =
        SelectSize(explicit_bytes, budget.*size / 16 * 15, kMinBudget.*size);
  };
  if (is_host_exceeded || is_device_exceeded) {
    reduce_size(&MemoryBudget::staging_bytes, options.memory_bytes);
  }
  if (is_device_exceeded) {
    reduce_size(&MemoryBudget::workspace_bytes, 0);
    reduce_size(&MemoryBudget::cache_bytes, options.weights.cache_bytes);
  }
  if (is_host_exceeded) {
    reduce_size(&MemoryBudget::max_message_bytes, options.max_message_bytes);
    reduce_size(&MemoryBudget::rpc_buffer_bytes, 0);
    budget.rpc_buffer_bytes =
        std::max(budget.rpc_buffer_bytes, 2 * budget.max_message_bytes);
  }
  return budget;
}

absl::Status CheckUsage(const MemoryUsage& usage,
                        const std::string& memory_name, const char* fix) {
  const int64_t remaining_bytes = usage.GetRemainingBytes();
  if (remaining_bytes >= 0) return absl::OkStatus();
  std::vector<std::string> item_texts;
  for (const auto& [description, bytes] : usage.items) {
    item_texts.push_back(
        absl::StrFormat("%d MiB for %s", CeilDiv(bytes, kMiB), description));
  }
  return absl::ResourceExhaustedError(absl::StrFormat(
      "%s is %d MiB, but at least %d MiB are required: %s; lower those flags "
      "that are set, %s",
      memory_name, usage.capacity_bytes / kMiB,
      CeilDiv(usage.capacity_bytes - remaining_bytes, kMiB),
      absl::StrJoin(item_texts, ", "), fix));
}

}  // namespace

absl::StatusOr<MemoryBudget> ComputeMemoryBudget(
    const DaemonOptions& options, const MemoryResources& resources) {
  MemoryBudget budget = MakePreferredBudget(options, resources);
  for (MemoryBudget previous; budget != previous;) {
    previous =
        std::exchange(budget, ReduceDefaults(budget, options, resources));
  }

  const DeviceInfo& device = resources.device;
  const MemoryUsage device_usage = GetDeviceUsage(budget, resources);
  if (device.is_discrete) {
    GEMMD_RETURN_IF_ERROR(CheckUsage(device_usage,
                                     "the free memory of " + device.id,
                                     "free GPU memory, or pass --device cpu"));
  }
  GEMMD_RETURN_IF_ERROR(
      CheckUsage(GetHostUsage(budget, resources),
                 "the host memory (physical size or cgroup limit)",
                 "or raise the memory limit"));

  const int64_t max_default_cache_bytes =
      device.free_bytes / 4 * (device.is_discrete ? 3 : 2);
  budget.cache_bytes = SelectSize(
      options.weights.cache_bytes,
      std::min(max_default_cache_bytes,
               budget.cache_bytes + device_usage.GetRemainingBytes()),
      budget.cache_bytes);
  return budget;
}

}  // namespace gemmd
