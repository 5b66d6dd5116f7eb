// The weights in device memory, indexed by name.

#ifndef GEMMD_SERVER_WEIGHTS_CACHE_WEIGHT_CACHE_H_
#define GEMMD_SERVER_WEIGHTS_CACHE_WEIGHT_CACHE_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "server/weights/cache/arena.h"
#include "server/weights/store/options.h"

namespace gemmd {

// Does not access the disk; SetCurrentVersion() tells it which versions are
// current. An evicted weight leaves the index immediately, and its memory is
// freed with its last handle. Thread-safe; must outlive its handles.
class WeightCache {
 public:
  // Writes a weight to the given device address, and returns its operand.
  using LoadCallback = std::function<absl::StatusOr<Operand>(std::byte*)>;

  // An insert waits up to `eviction_timeout` for calls to release its memory.
  WeightCache(Buffer memory, int64_t capacity_bytes,
              absl::Duration eviction_timeout);

  int64_t capacity_bytes() const { return arena_.capacity_bytes(); }

  // Returns null on a miss. Does not block.
  WeightHandle FindWeight(const WeightQuery& query);

  // Returns the metadata of a resident weight, whatever `query.use` is. Does
  // not count as a hit.
  std::optional<WeightInfo> FindWeightInfo(const WeightQuery& query) const;

  // Allocates `size_bytes`, at most the capacity, and calls `load_weight`.
  // Blocks. The weight is indexed only if its name has a current version.
  absl::StatusOr<WeightHandle> InsertWeight(const WeightInfo& weight,
                                            WeightUse use, int64_t size_bytes,
                                            const LoadCallback& load_weight);

  // If the current version changes, evicts the other versions. An empty
  // `version` removes the name.
  void SetCurrentVersion(absl::string_view name, absl::string_view version);

  // Evicts the superseded versions that pinned calls have loaded again.
  void EvictSupersededVersions();

  // Returns the names that have a current version.
  std::vector<std::string> ListNames() const;

  void CollectStats(WeightStats& stats) const;

 private:
  struct NameRecord {
    // Returns the version that `query` selects, or an empty string if the
    // current version must first be read from the store.
    absl::string_view ResolveVersion(const WeightQuery& query) const;
    void EvictSupersededVersions();

    std::string current_version;
    std::vector<std::shared_ptr<CacheEntry>> entries;
  };

  void EvictEntry(CacheEntry& entry);

  Arena arena_;
  const absl::Duration eviction_timeout_;

  mutable absl::Mutex mutex_;
  absl::flat_hash_map<std::string, NameRecord> records_ ABSL_GUARDED_BY(mutex_);

  std::atomic<int64_t> hit_count_ = 0;
  std::atomic<int64_t> load_count_ = 0;
  std::atomic<int64_t> loaded_bytes_ = 0;
  std::atomic<int64_t> eviction_count_ = 0;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_WEIGHTS_CACHE_WEIGHT_CACHE_H_
