// The facade over the weight store on disk and the weight cache on the device.

#ifndef GEMMD_SERVER_WEIGHTS_WEIGHT_MANAGER_H_
#define GEMMD_SERVER_WEIGHTS_WEIGHT_MANAGER_H_

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/base/periodic_task.h"
#include "kernels/backend.h"
#include "server/weights/cache/cache_miss_handler.h"
#include "server/weights/cache/weight_handle.h"
#include "server/weights/store/options.h"

namespace gemmd {

// Thread-safe. Must outlive its handles and uploads, and its backend must
// outlive it.
//
// InvalidArgument:    the name is malformed, or the weight exceeds the cache.
// NotFound:           no weight has that name.
// FailedPrecondition: the pinned version does not exist, or the weight is
//                     read-only or in a later format.
// DataLoss:           the weight is corrupt.
// Unavailable:        the store is unreadable, or the device has failed.
class WeightManager {
 public:
  using FetchCallback = CacheMissHandler::FetchCallback;

  // Opens the directory, reads the checkpoints and allocates the cache.
  static absl::StatusOr<std::unique_ptr<WeightManager>> Create(
      Backend& backend, const WeightOptions& options,
      const KernelTimesCallback& on_kernels);

  // Returns the weight if it is resident, or null. Never waits for the disk or
  // the device.
  WeightHandle FindWeight(const WeightQuery& query) {
    return cache_->FindWeight(query);
  }

  // Makes all weights of a call resident, and passes their handles to
  // `callback` in order. Copies `queries` and returns immediately. `callback`
  // runs once, on another thread, and must not block. List B first, and hold no
  // other handle until `callback` runs.
  //
  // ResourceExhausted: running calls hold the cache; a retry may succeed.
  void FetchWeights(absl::Span<const WeightQuery> queries,
                    FetchCallback callback) {
    cache_miss_handler_.FetchWeights(queries, std::move(callback));
  }

  // Never waits for the disk or the device.
  WeightStats stats() const;

  // Runs `task`, which may read weight metadata, on a thread that may block on
  // the disk. Loads and transfers use other threads.
  void PostMetadataTask(std::function<void()> task) {
    metadata_pool_.Post(std::move(task));
  }

  // The remaining methods block on the disk. An empty `version` selects the
  // current version.

  absl::StatusOr<WeightFile> FindFile(absl::string_view name,
                                      absl::string_view version) {
    return store_->FindFile(name, version);
  }

  // Like FindFile(), but during a store outage it returns the `info` of a
  // resident weight, with no path. `seen_version` is as in WeightQuery.
  absl::StatusOr<WeightFile> DescribeWeight(
      absl::string_view name, absl::string_view version,
      absl::string_view seen_version = {});

  absl::StatusOr<WeightPage> ListWeights(absl::string_view prefix,
                                         absl::string_view page_token,
                                         int page_size) {
    return store_->ListWeights(prefix, page_token, page_size);
  }

  // Verifies the checksum of the whole file before returning the reader.
  absl::StatusOr<WeightReader> OpenVerifiedReader(const WeightFile& file);

  // `spec` must have passed GetCheckedByteCount(). Destroying the result before
  // FinishPut() aborts the put.
  //
  // ResourceExhausted: the disk is full, or a limit is reached.
  absl::StatusOr<std::shared_ptr<WeightUpload>> BeginPut(
      const std::string& name, const TensorSpec& spec);

  // On success the weight is durable, and subsequent calls use it.
  absl::Status FinishPut(WeightUpload& upload, OverwritePolicy policy);

  // Returns the deleted version, or an empty string if it is unknown.
  absl::StatusOr<std::string> DeleteWeight(absl::string_view name);

  // See WeightDirectory::PruneFiles().
  absl::StatusOr<std::vector<UnreferencedFile>> PruneFiles(PruneMode mode);

  // Applies other replicas' changes to the cache. Also runs within a second of
  // a change to the directory.
  void RefreshCache();

  // Removes garbage and updates the statistics. Also runs periodically.
  void CollectGarbage();

 private:
  struct Components {
    std::unique_ptr<WeightStore> store;
    std::unique_ptr<WeightCache> cache;
    std::vector<std::unique_ptr<WeightLoader>> loaders;
  };

  WeightManager(Components components, absl::Duration collection_period);

  void RefreshAfterWrite(absl::string_view name);
  void PollDirectory();

  const std::unique_ptr<WeightStore> store_;
  const std::unique_ptr<WeightCache> cache_;
  CacheMissHandler cache_miss_handler_;
  // Set when a refresh fails, so that the next poll repeats it.
  std::atomic<bool> is_refresh_pending_ = false;
  BlockingTaskPool metadata_pool_{2};
  PeriodicTask poll_task_;
  PeriodicTask collection_task_;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_WEIGHTS_WEIGHT_MANAGER_H_
