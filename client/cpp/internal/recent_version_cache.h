// Read-your-writes cache: the weight versions that this client recently put,
// which other replicas may not have observed yet.

#ifndef GEMMD_CLIENT_CPP_INTERNAL_RECENT_VERSION_CACHE_H_
#define GEMMD_CLIENT_CPP_INTERNAL_RECENT_VERSION_CACHE_H_

#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "common/base/clock.h"

namespace gemmd::client {

// Thread-safe.
class RecentVersionCache {
 public:
  // Exceeds the time that a replica needs to observe a put by polling.
  static constexpr absl::Duration kTimeToLive = absl::Seconds(10);

  // An empty `version` invalidates the entry for `name`.
  void RecordVersion(const std::string& name, const std::string& version,
                     TimePoint now) {
    const absl::MutexLock lock(&mutex_);
    if (now >= next_prune_time_) {
      absl::erase_if(entries_, [&](auto& entry) {
        return entry.second.expiry_time <= now;
      });
      next_prune_time_ = now + kTimeToLive;
    }
    entries_[name] = {version, now + kTimeToLive};
  }

  // Returns the last version recorded for `name`, or "" if none is unexpired.
  std::string FindVersion(const std::string& name, TimePoint now) const {
    const absl::ReaderMutexLock lock(&mutex_);
    const auto entry = entries_.find(name);
    if (entry == entries_.end() || entry->second.expiry_time <= now) return "";
    return entry->second.version;
  }

 private:
  struct Entry {
    std::string version;
    TimePoint expiry_time;
  };

  mutable absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  TimePoint next_prune_time_ ABSL_GUARDED_BY(mutex_) = TimePoint::Min();
};

}  // namespace gemmd::client

#endif  // GEMMD_CLIENT_CPP_INTERNAL_RECENT_VERSION_CACHE_H_
