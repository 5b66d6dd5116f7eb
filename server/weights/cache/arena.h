// The device memory of the weight cache. It is one allocation made at startup,
// so no cache miss stalls the device and one launch can address many weights.

#ifndef GEMMD_SERVER_WEIGHTS_CACHE_ARENA_H_
#define GEMMD_SERVER_WEIGHTS_CACHE_ARENA_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kernels/backend.h"
#include "server/weights/cache/weight_handle.h"

namespace gemmd {

inline constexpr int64_t kWeightAlignment = 256;

// A resident weight and its cache metadata. A WeightHandle points to one.
struct CacheEntry : ResidentWeight {
  WeightUse use = WeightUse::kB;
  std::byte* memory = nullptr;
  std::atomic<int64_t> last_use = 1;
  bool is_evicted = false;  // Guarded by the mutex of WeightCache.
};

// Allocates the lowest addresses first, so that on a CPU the pages beyond the
// working set stay untouched. Thread-safe; must outlive its entries.
class Arena {
 public:
  // Releases the cache's reference to an entry.
  using EvictCallback = std::function<void(CacheEntry&)>;

  Arena(Buffer memory, int64_t capacity_bytes);

  // Assigns `size_bytes`, at most the capacity, to `entry` for the lifetime of
  // the result. Evicts overlapping entries, and blocks until they are released.
  //
  // ResourceExhausted: calls still hold them after `eviction_timeout`.
  absl::StatusOr<std::shared_ptr<CacheEntry>> Allocate(
      std::unique_ptr<CacheEntry> entry, int64_t size_bytes,
      const EvictCallback& evict_entry, absl::Duration eviction_timeout);

  int64_t capacity_bytes() const { return capacity_bytes_; }
  int64_t used_bytes() const { return used_bytes_; }
  int64_t entry_count() const { return entry_count_; }

 private:
  struct Allocation {
    int64_t size_bytes;
    const CacheEntry* entry;  // Valid until this allocation is erased.
    std::weak_ptr<CacheEntry> owner;
  };

  // Requires `mutex_`.
  int64_t SelectOffset(int64_t size_bytes) const;
  void Deallocate(int64_t offset);

  const Buffer memory_;
  const int64_t capacity_bytes_;

  // Held throughout Allocate(), so that no other thread takes a range while it
  // is being evicted. Acquired before `mutex_`.
  std::mutex allocation_mutex_;
  std::mutex mutex_;
  std::condition_variable deallocated_;
  std::map<int64_t, Allocation> allocations_;  // By offset; under `mutex_`.
  std::atomic<int64_t> used_bytes_ = 0;
  std::atomic<int64_t> entry_count_ = 0;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_WEIGHTS_CACHE_ARENA_H_
