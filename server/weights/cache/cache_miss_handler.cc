#include "server/weights/cache/cache_miss_handler.h"

#include <algorithm>
#include <utility>

#include "common/base/status_macros.h"
#include "server/weights/store/store_errors.h"

namespace gemmd {
namespace {

constexpr int kLookupThreadCount = 2;

}  // namespace

struct CacheMissHandler::Request {
  struct Query {
    std::string name;
    std::string version;
    WeightUse use;
    std::string seen_version;
  };

  // Releases all handles before waiting for a load, to prevent a deadlock with
  // another load that must evict them. After 2 * queries.size() waits the
  // handles are retained, to prevent a livelock in which this request's weights
  // evict each other.
  void ReleaseHandles() {
    if (++wait_count <= 2 * queries.size()) {
      handles.assign(queries.size(), nullptr);
    }
  }

  std::vector<Query> queries;
  FetchCallback callback;
  std::vector<WeightHandle> handles;  // One per query; null until resolved.
  size_t loading_index = 0;           // The query whose weight is loading.
  size_t wait_count = 0;
};

CacheMissHandler::CacheMissHandler(
    WeightStore& store, WeightCache& cache,
    std::vector<std::unique_ptr<WeightLoader>> loaders)
    : store_(store),
      cache_(cache),
      loaders_(std::move(loaders)),
      load_pool_(static_cast<int>(loaders_.size())),
      lookup_pool_(kLookupThreadCount) {
  for (const auto& loader : loaders_) idle_loaders_.push_back(loader.get());
}

void CacheMissHandler::FetchWeights(absl::Span<const WeightQuery> queries,
                                    FetchCallback callback) {
  auto request = std::make_shared<Request>();
  for (const WeightQuery& query : queries) {
    request->queries.push_back({std::string(query.name),
                                std::string(query.version), query.use,
                                std::string(query.seen_version)});
  }
  request->callback = std::move(callback);
  request->handles.resize(queries.size());
  lookup_pool_.Post(
      [this, request = std::move(request)] { AdvanceRequest(request); });
}

absl::Status CacheMissHandler::RefreshName(absl::string_view name) {
  const absl::MutexLock lock(&refresh_mutex_);
  const absl::StatusOr<WeightInfo> current = store_.ReadCurrentVersion(name);
  if (absl::IsUnavailable(current.status())) return current.status();
  cache_.SetCurrentVersion(name, current.ok() ? current->version : "");
  return absl::OkStatus();
}

void CacheMissHandler::AdvanceRequest(const std::shared_ptr<Request>& request) {
  for (size_t i = 0; i < request->queries.size(); ++i) {
    const auto& [name, version, use, seen_version] = request->queries[i];
    WeightHandle& handle = request->handles[i];
    if (handle == nullptr) {
      handle = cache_.FindWeight({name, version, use, seen_version});
    }
    if (handle != nullptr) continue;
    if (const absl::Status status = RefreshName(name); !status.ok()) {
      return request->callback(status);
    }
    const absl::StatusOr<WeightFile> file = store_.FindFile(name, version);
    if (!file.ok()) return request->callback(file.status());
    handle = cache_.FindWeight({name, file->info.version, use});
    if (handle != nullptr) continue;
    request->loading_index = i;
    request->ReleaseHandles();
    return EnqueueWaiter(*file, use, request);
  }
  request->callback(std::move(request->handles));
}

void CacheMissHandler::EnqueueWaiter(const WeightFile& file, WeightUse use,
                                     std::shared_ptr<Request> request) {
  const absl::MutexLock lock(&mutex_);
  Waiters& waiters = waiters_[LoadKey(file.info.name, file.info.version, use)];
  waiters.push_back(std::move(request));
  if (waiters.size() > 1) return;
  load_pool_.Post([this, file, use] { LoadForWaiters(file, use); });
}

void CacheMissHandler::LoadForWaiters(const WeightFile& file, WeightUse use) {
  const absl::StatusOr<WeightHandle> handle = LoadIntoCache(file, use);
  Waiters waiters;
  {
    const absl::MutexLock lock(&mutex_);
    waiters = std::move(
        waiters_.extract(LoadKey(file.info.name, file.info.version, use))
            .mapped());
  }
  for (const std::shared_ptr<Request>& request : waiters) {
    if (handle.ok()) {
      request->handles[request->loading_index] = *handle;
      AdvanceRequest(request);
    } else {
      request->callback(handle.status());
    }
  }
}

absl::StatusOr<WeightHandle> CacheMissHandler::LoadIntoCache(
    const WeightFile& file, WeightUse use) {
  // Another load may have completed between the miss and EnqueueWaiter().
  WeightHandle handle =
      cache_.FindWeight({file.info.name, file.info.version, use});
  if (handle != nullptr) return handle;
  GEMMD_ASSIGN_OR_RETURN(const LoadPlan plan, PlanLoad(file.info, use));
  return cache_.InsertWeight(
      file.info, use, plan.bytes, [&](std::byte* destination) {
        absl::StatusOr<Operand> operand =
            RunIdleLoader(file, plan, destination);
        store_.RecordCorruption(file, operand.status()).IgnoreError();
        return operand;
      });
}

absl::StatusOr<Operand> CacheMissHandler::RunIdleLoader(
    const WeightFile& file, const LoadPlan& plan, std::byte* destination) {
  // LIFO order, so that on a CPU the other staging buffers stay untouched.
  WeightLoader* loader = nullptr;
  {
    const absl::MutexLock lock(&mutex_);
    loader = idle_loaders_.back();
    idle_loaders_.pop_back();
  }
  absl::StatusOr<Operand> operand = loader->Load(file, plan, destination);
  const absl::MutexLock lock(&mutex_);
  idle_loaders_.push_back(loader);
  return operand;
}

}  // namespace gemmd
