#include "server/weights/cache/eviction_policy.h"

#include <deque>
#include <limits>

namespace gemmd {

int64_t SelectEvictionOffset(absl::Span<const AllocatedRange> ranges,
                             int64_t capacity_bytes, int64_t size_bytes) {
  int64_t best_offset = 0;
  int64_t best_cost = std::numeric_limits<int64_t>::max();
  // A monotonic queue for the sliding-window maximum of `last_use`.
  std::deque<const AllocatedRange*> window;
  const AllocatedRange* next = ranges.begin();
  // The candidate offsets are 0 and the end of each range.
  for (size_t i = 0; i <= ranges.size() && best_cost > 0; ++i) {
    const int64_t offset =
        i == 0 ? 0 : ranges[i - 1].offset + ranges[i - 1].size_bytes;
    if (offset + size_bytes > capacity_bytes) break;
    for (; next != ranges.end() && next->offset < offset + size_bytes; ++next) {
      while (!window.empty() && window.back()->last_use <= next->last_use) {
        window.pop_back();
      }
      window.push_back(next);
    }
    while (!window.empty() && window.front()->offset < offset) {
      window.pop_front();
    }
    const int64_t cost = window.empty() ? 0 : window.front()->last_use;
    if (cost < best_cost) {
      best_cost = cost;
      best_offset = offset;
    }
  }
  return best_offset;
}

}  // namespace gemmd
