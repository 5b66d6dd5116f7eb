// Loads cache misses from the store, and keeps the cache consistent with it.

#ifndef GEMMD_SERVER_WEIGHTS_CACHE_CACHE_MISS_HANDLER_H_
#define GEMMD_SERVER_WEIGHTS_CACHE_CACHE_MISS_HANDLER_H_

#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "common/base/blocking_task_pool.h"
#include "server/weights/cache/weight_cache.h"
#include "server/weights/cache/weight_loader.h"
#include "server/weights/store/weight_store.h"

namespace gemmd {

// Name lookups and loads use separate thread pools, so a slow load delays only
// the calls that need that weight, and they share one load. Thread-safe. The
// destructor waits for the fetches in progress.
class CacheMissHandler {
 public:
  using FetchCallback =
      std::function<void(absl::StatusOr<std::vector<WeightHandle>>)>;

  // Runs up to `loaders.size()` loads concurrently.
  CacheMissHandler(WeightStore& store, WeightCache& cache,
                   std::vector<std::unique_ptr<WeightLoader>> loaders);

  // See WeightManager::FetchWeights().
  void FetchWeights(absl::Span<const WeightQuery> queries,
                    FetchCallback callback);

  // Plans a load whose size limit is the capacity of the cache.
  absl::StatusOr<LoadPlan> PlanLoad(const WeightInfo& weight,
                                    WeightUse use) const {
    return loaders_.front()->Plan(weight, use, cache_.capacity_bytes());
  }

  // Copies the current version of `name` from the store to the cache. Blocks.
  //
  // Unavailable: the store is unreadable; the cache is unchanged.
  absl::Status RefreshName(absl::string_view name);

 private:
  struct Request;
  using Waiters = std::vector<std::shared_ptr<Request>>;
  using LoadKey = std::tuple<std::string, std::string, WeightUse>;

  // Resolves the queries in order, until one requires a load.
  void AdvanceRequest(const std::shared_ptr<Request>& request);
  void EnqueueWaiter(const WeightFile& file, WeightUse use,
                     std::shared_ptr<Request> request);
  void LoadForWaiters(const WeightFile& file, WeightUse use);
  absl::StatusOr<WeightHandle> LoadIntoCache(const WeightFile& file,
                                             WeightUse use);
  absl::StatusOr<Operand> RunIdleLoader(const WeightFile& file,
                                        const LoadPlan& plan,
                                        std::byte* destination);

  WeightStore& store_;
  WeightCache& cache_;
  const std::vector<std::unique_ptr<WeightLoader>> loaders_;

  // Held from reading an entry until the cache is updated, so that an older
  // version never overwrites a newer one.
  absl::Mutex refresh_mutex_;

  absl::Mutex mutex_;
  absl::flat_hash_map<LoadKey, Waiters> waiters_ ABSL_GUARDED_BY(mutex_);
  std::vector<WeightLoader*> idle_loaders_ ABSL_GUARDED_BY(mutex_);

  BlockingTaskPool load_pool_;
  BlockingTaskPool lookup_pool_;  // Posts to `load_pool_`, so it stops first.
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_WEIGHTS_CACHE_CACHE_MISS_HANDLER_H_
