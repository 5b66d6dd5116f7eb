#include "server/status_service.h"

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "common/tensor/operation.h"
#include "gemmd/v1/gemmd.pb.h"
#include "grpcpp/grpcpp.h"
#include "server/weights/store/weight_name.h"

namespace gemmd {
namespace {

struct MemoryPoolUsage {
  const char* name;
  int64_t used_bytes;
  int64_t budget_bytes;
};

// "uploads" and "replies" are subsets of "pinned".
std::vector<MemoryPoolUsage> GetRequestMemoryPools(
    const AdmissionController& admission) {
  const AdmissionController::Stats stats = admission.stats();
  return {{"pinned", stats.pinned_bytes,
           admission.GetCapacity(MemoryClass::kUnaryCall)},
          {"uploads", stats.upload_bytes,
           admission.GetCapacity(MemoryClass::kUpload)},
          {"replies", stats.response_bytes,
           admission.GetCapacity(MemoryClass::kResponse)},
          {"ordinary", stats.pageable_bytes,
           admission.GetCapacity(MemoryClass::kPageable)}};
}

struct SampleList {
  void AddSample(const char* name, const char* help, int64_t value,
                 std::map<std::string, std::string> labels = {}) {
    items.push_back({std::string("gemmd_") + name, help,
                     static_cast<double>(value), std::move(labels)});
  }

  std::vector<MetricSample> items;
};

void AddWeightCacheSamples(SampleList& samples, const WeightStats& stats) {
  samples.AddSample("weight_cache_capacity_bytes",
                    "Device memory allocated for the weight cache.",
                    stats.cache_capacity_bytes);
  samples.AddSample("weight_cache_used_bytes",
                    "Device memory used by resident weights.",
                    stats.cache_used_bytes);
  samples.AddSample("weight_cache_hits_total",
                    "Lookups that found a resident weight.", stats.hit_count);
  samples.AddSample("weight_cache_loads_total",
                    "Weights loaded into device memory.", stats.load_count);
  samples.AddSample("weight_cache_loaded_bytes_total",
                    "Bytes of weights loaded into device memory.",
                    stats.loaded_bytes);
  samples.AddSample("weight_cache_evictions_total",
                    "Weights evicted from the cache.", stats.eviction_count);
  samples.AddSample("weights_resident", "Weights in device memory.",
                    stats.resident_count);
}

void AddWeightStoreSamples(SampleList& samples, const WeightStats& stats) {
  samples.AddSample("weights_stored", "Names in the directory and from --load.",
                    stats.stored_count);
  samples.AddSample("weights_damaged",
                    "Names with a corrupt entry or version file.",
                    stats.corrupt_count);
  samples.AddSample("weights_unreferenced_files",
                    "Version files with neither an entry nor a tombstone.",
                    stats.unreferenced_file_count);
  samples.AddSample("weights_unreferenced_bytes",
                    "Total size of the unreferenced version files.",
                    stats.unreferenced_bytes);
  samples.AddSample("weights_store_unavailable",
                    "1 while names/ or versions/ is missing or unreadable.",
                    stats.is_store_unavailable);
  samples.AddSample("weights_disk_capacity_bytes", "Disk capacity for weights.",
                    stats.disk_capacity_bytes);
  samples.AddSample("weights_disk_free_bytes", "Free disk space for weights.",
                    stats.disk_free_bytes);
}

void AddSecuritySamples(SampleList& samples, const SecurityStats& stats) {
  if (stats.certificate_expiry) {
    samples.AddSample("certificate_expiry_timestamp_seconds",
                      "Expiry time of the TLS certificate.",
                      absl::ToUnixSeconds(*stats.certificate_expiry));
  }
  const char* help =
      "1 while the files on disk are invalid and cannot be reloaded.";
  samples.AddSample("reload_failing", help, stats.tls_reload_failing,
                    {{"source", "tls"}});
  samples.AddSample("reload_failing", help, stats.token_reload_failing,
                    {{"source", "tokens"}});
}

v1::GetStatusResponse MakeStatusResponse(const Engine& engine,
                                         const DeviceInfo& device,
                                         const RpcServer::Options& rpc) {
  v1::GetStatusResponse status;
  status.set_version(GEMMD_VERSION);
  status.set_device(device.id + " (" + device.name + ")");
  (*status.mutable_libraries())["grpc"] = grpc::Version();
  status.mutable_limits()->insert(
      {{"message_bytes", rpc.message_bytes},
       {"result_bytes", engine.limits.max_result_bytes},
       {"upload_bytes", engine.admission.GetCapacity(MemoryClass::kUpload)},
       {"call_operations", engine.limits.max_operation_count},
       {"m_and_n", kMaxDimension},
       {"k", kMaxK},
       {"int8_k", kMaxInt8K},
       {"split_k", kMaxSplitK},
       {"top_k", kMaxTopK},
       {"name_bytes", kMaxNameBytes},
       {"calls", rpc.limits.max_call_count},
       {"connection_calls", kMaxCallsPerConnection},
       {"streams", rpc.limits.streams.total_limit},
       {"connection_streams", rpc.limits.streams.per_connection_limit}});
  std::vector<MemoryPoolUsage> pools = GetRequestMemoryPools(engine.admission);
  const WeightStats weights = engine.weights.stats();
  pools.push_back(
      {"weights", weights.cache_used_bytes, weights.cache_capacity_bytes});
  for (const MemoryPoolUsage& pool : pools) {
    v1::MemoryUse& use = (*status.mutable_memory())[pool.name];
    use.set_used_bytes(pool.used_bytes);
    use.set_budget_bytes(pool.budget_bytes);
  }
  return status;
}

}  // namespace

std::vector<MetricSample> CollectSamples(const ServiceContext& context,
                                         const RpcServer& server) {
  const Engine& engine = context.engine;
  SampleList samples;
  const Scheduler::Stats scheduler = engine.scheduler.stats();
  samples.AddSample("open_rpcs", "RPCs in progress.",
                    server.active_call_count());
  samples.AddSample("waiting_streams",
                    "gRPC streams waiting for pinned memory.",
                    engine.admission.stats().waiter_count);
  samples.AddSample("queue_depth", "Calls waiting for a device stream.",
                    scheduler.queued_job_count);
  samples.AddSample("lanes", "Device streams; each runs one batch at a time.",
                    scheduler.stream_count);
  samples.AddSample("busy_lanes", "Device streams that are running a batch.",
                    scheduler.busy_stream_count);
  for (const MemoryPoolUsage& pool : GetRequestMemoryPools(engine.admission)) {
    samples.AddSample("memory_used_bytes",
                      "Memory reserved by calls. The pinned pool includes "
                      "uploads and replies.",
                      pool.used_bytes, {{"pool", pool.name}});
    samples.AddSample("memory_budget_bytes",
                      "Limit on the memory reserved by calls.",
                      pool.budget_bytes, {{"pool", pool.name}});
  }
  const WeightStats weight_stats = engine.weights.stats();
  AddWeightCacheSamples(samples, weight_stats);
  AddWeightStoreSamples(samples, weight_stats);
  AddSecuritySamples(samples, context.access_controller.stats());
  return std::move(samples.items);
}

Route MakeStatusRoute(const Engine& engine, const DeviceInfo& device,
                      const RpcServer::Options& rpc) {
  return {
      .path = "/gemmd.v1.Gemm/GetStatus",
      .role = Role::kCompute,
      .on_request = [&](const ServerCallPtr& call, const grpc::ByteBuffer&) {
        call->WriteAndFinish(
            Encoder().Encode(MakeStatusResponse(engine, device, rpc)));
      }};
}

}  // namespace gemmd
