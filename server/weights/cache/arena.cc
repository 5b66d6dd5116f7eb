#include "server/weights/cache/arena.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/base/clock.h"
#include "common/base/integer_math.h"
#include "server/weights/cache/eviction_policy.h"
#include "server/weights/store/weight_name.h"

namespace gemmd {
namespace {

// Added to `last_use`, so that entries that a call holds are evicted last.
constexpr int64_t kInUsePenalty = int64_t{1} << 62;

}  // namespace

Arena::Arena(Buffer memory, int64_t capacity_bytes)
    : memory_(std::move(memory)),
      capacity_bytes_(capacity_bytes / kWeightAlignment * kWeightAlignment) {}

absl::StatusOr<std::shared_ptr<CacheEntry>> Arena::Allocate(
    std::unique_ptr<CacheEntry> entry, int64_t size_bytes,
    const EvictCallback& evict_entry, absl::Duration eviction_timeout) {
  const TimePoint deadline = GetSteadyTime() + eviction_timeout;
  size_bytes = RoundUp(std::max<int64_t>(size_bytes, 1), kWeightAlignment);
  const std::lock_guard allocation_lock(allocation_mutex_);
  int64_t offset = 0;
  std::vector<std::weak_ptr<CacheEntry>> victims;
  {
    const std::lock_guard lock(mutex_);
    offset = SelectOffset(size_bytes);
    std::for_each(allocations_.lower_bound(offset),
                  allocations_.lower_bound(offset + size_bytes),
                  [&](auto& item) { victims.push_back(item.second.owner); });
  }
  for (const std::weak_ptr<CacheEntry>& victim : victims) {
    if (const auto live_victim = victim.lock()) evict_entry(*live_victim);
  }

  const auto is_range_free = [&] {
    return allocations_.lower_bound(offset) ==
           allocations_.lower_bound(offset + size_bytes);
  };
  std::unique_lock lock(mutex_);
  if (!deallocated_.wait_until(lock, deadline.ToChrono(), is_range_free)) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "cannot allocate %d bytes for the weight %s: running calls hold the "
        "cache of %d bytes; retry, or raise --weight-cache-bytes",
        size_bytes, QuoteText(entry->info.name), capacity_bytes_));
  }
  entry->memory = memory_.get() + offset;
  std::shared_ptr<CacheEntry> shared_entry(
      entry.release(), [this, offset](const CacheEntry* pointer) {
        Deallocate(offset);
        delete pointer;
      });
  allocations_.emplace(
      offset, Allocation{size_bytes, shared_entry.get(), shared_entry});
  used_bytes_ += size_bytes;
  ++entry_count_;
  return shared_entry;
}

int64_t Arena::SelectOffset(int64_t size_bytes) const {
  // Fast path: filling an empty cache takes constant time per weight.
  const int64_t end_offset = allocations_.empty()
                                 ? 0
                                 : allocations_.rbegin()->first +
                                       allocations_.rbegin()->second.size_bytes;
  if (end_offset - used_bytes_ < size_bytes &&
      end_offset + size_bytes <= capacity_bytes_) {
    return end_offset;
  }

  std::vector<AllocatedRange> ranges;
  ranges.reserve(allocations_.size());
  for (const auto& [offset, allocation] : allocations_) {
    // The cache itself holds one reference.
    ranges.push_back(
        {offset, allocation.size_bytes,
         allocation.entry->last_use.load(std::memory_order_relaxed) +
             (allocation.owner.use_count() > 1 ? kInUsePenalty : 0)});
  }
  return SelectEvictionOffset(ranges, capacity_bytes_, size_bytes);
}

void Arena::Deallocate(int64_t offset) {
  const std::lock_guard lock(mutex_);
  used_bytes_ -= allocations_.extract(offset).mapped().size_bytes;
  --entry_count_;
  deallocated_.notify_one();  // `allocation_mutex_` admits one waiter.
}

}  // namespace gemmd
