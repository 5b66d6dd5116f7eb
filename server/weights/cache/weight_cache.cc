#include "server/weights/cache/weight_cache.h"

#include <utility>

#include "common/base/status_macros.h"

namespace gemmd {

WeightCache::WeightCache(Buffer memory, int64_t capacity_bytes,
                         absl::Duration eviction_timeout)
    : arena_(std::move(memory), capacity_bytes),
      eviction_timeout_(eviction_timeout) {}

absl::string_view WeightCache::NameRecord::ResolveVersion(
    const WeightQuery& query) const {
  if (!query.version.empty()) return query.version;
  if (!query.seen_version.empty() && query.seen_version != current_version) {
    return {};
  }
  return current_version;
}

WeightHandle WeightCache::FindWeight(const WeightQuery& query) {
  const absl::ReaderMutexLock lock(&mutex_);
  const auto record = records_.find(query.name);
  if (record == records_.end()) return nullptr;
  const absl::string_view version = record->second.ResolveVersion(query);
  for (const std::shared_ptr<CacheEntry>& entry : record->second.entries) {
    if (entry->use != query.use || entry->info.version != version) continue;
    // The sum of hits and loads is the logical clock of the LRU order.
    entry->last_use.store(++hit_count_ + load_count_,
                          std::memory_order_relaxed);
    return entry;
  }
  return nullptr;
}

std::optional<WeightInfo> WeightCache::FindWeightInfo(
    const WeightQuery& query) const {
  const absl::ReaderMutexLock lock(&mutex_);
  const auto record = records_.find(query.name);
  if (record == records_.end()) return std::nullopt;
  const absl::string_view version = record->second.ResolveVersion(query);
  for (const std::shared_ptr<CacheEntry>& entry : record->second.entries) {
    if (entry->info.version == version) return entry->info;
  }
  return std::nullopt;
}

absl::StatusOr<WeightHandle> WeightCache::InsertWeight(
    const WeightInfo& weight, WeightUse use, int64_t size_bytes,
    const LoadCallback& load_weight) {
  auto new_entry = std::make_unique<CacheEntry>();
  new_entry->info = weight;
  new_entry->use = use;
  new_entry->last_use = hit_count_ + ++load_count_;
  GEMMD_ASSIGN_OR_RETURN(std::shared_ptr<CacheEntry> entry,
                         arena_.Allocate(
                             std::move(new_entry), size_bytes,
                             [this](CacheEntry& victim) { EvictEntry(victim); },
                             eviction_timeout_));
  // A second reference marks the entry as in use.
  const WeightHandle handle = entry;
  GEMMD_ASSIGN_OR_RETURN(entry->operand, load_weight(entry->memory));
  loaded_bytes_ += size_bytes;

  const absl::MutexLock lock(&mutex_);
  const auto record = records_.find(weight.name);
  if (record != records_.end() && !entry->is_evicted) {
    record->second.entries.push_back(std::move(entry));
  }
  return handle;
}

void WeightCache::EvictEntry(CacheEntry& entry) {
  const absl::MutexLock lock(&mutex_);
  entry.is_evicted = true;
  const auto record = records_.find(entry.info.name);
  if (record == records_.end()) return;
  eviction_count_ += static_cast<int64_t>(std::erase_if(
      record->second.entries,
      [&](const auto& candidate) { return candidate.get() == &entry; }));
}

void WeightCache::SetCurrentVersion(absl::string_view name,
                                    absl::string_view version) {
  {
    // Most calls change nothing, and must not block concurrent lookups.
    const absl::ReaderMutexLock lock(&mutex_);
    const auto record = records_.find(name);
    if (record == records_.end() ? version.empty()
                                 : record->second.current_version == version) {
      return;
    }
  }
  const absl::MutexLock lock(&mutex_);
  NameRecord& record = records_[name];
  record.current_version = std::string(version);
  record.EvictSupersededVersions();
  if (version.empty()) records_.erase(name);
}

void WeightCache::EvictSupersededVersions() {
  const absl::MutexLock lock(&mutex_);
  for (auto& [name, record] : records_) record.EvictSupersededVersions();
}

void WeightCache::NameRecord::EvictSupersededVersions() {
  std::erase_if(entries, [&](const auto& entry) {
    return entry->info.version != current_version;
  });
}

std::vector<std::string> WeightCache::ListNames() const {
  const absl::ReaderMutexLock lock(&mutex_);
  std::vector<std::string> names;
  names.reserve(records_.size());
  for (const auto& [name, record] : records_) names.push_back(name);
  return names;
}

void WeightCache::CollectStats(WeightStats& stats) const {
  stats.cache_capacity_bytes = arena_.capacity_bytes();
  stats.cache_used_bytes = arena_.used_bytes();
  stats.resident_count = arena_.entry_count();
  stats.hit_count = hit_count_;
  stats.load_count = load_count_;
  stats.loaded_bytes = loaded_bytes_;
  stats.eviction_count = eviction_count_;
}

}  // namespace gemmd
