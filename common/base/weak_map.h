// A map of weak pointers that purges expired entries in amortized O(1) time.

#ifndef GEMMD_COMMON_BASE_WEAK_MAP_H_
#define GEMMD_COMMON_BASE_WEAK_MAP_H_

#include <cstddef>
#include <memory>

#include "absl/container/flat_hash_map.h"

namespace gemmd {

// Not thread-safe, but any thread may destroy a value.
template <typename Key, typename Value>
class WeakMap {
 public:
  void Set(const Key& key, const std::shared_ptr<Value>& value) {
    if (map_.size() >= purge_threshold_) {
      absl::erase_if(map_,
                     [](const auto& entry) { return entry.second.expired(); });
      purge_threshold_ = 2 * map_.size() + kMinPurgeThreshold;
    }
    map_[key] = value;
  }

  // Returns null if `key` is absent or its value has expired.
  std::shared_ptr<Value> Find(const Key& key) const {
    const auto entry = map_.find(key);
    return entry == map_.end() ? nullptr : entry->second.lock();
  }

  template <typename Visitor>
  void ForEach(Visitor visit) const {
    for (const auto& [key, weak_value] : map_) {
      if (const std::shared_ptr<Value> value = weak_value.lock()) visit(*value);
    }
  }

 private:
  static constexpr size_t kMinPurgeThreshold = 64;

  absl::flat_hash_map<Key, std::weak_ptr<Value>> map_;
  size_t purge_threshold_ = kMinPurgeThreshold;
};

}  // namespace gemmd

#endif  // GEMMD_COMMON_BASE_WEAK_MAP_H_
