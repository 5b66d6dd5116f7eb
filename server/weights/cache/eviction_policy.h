// Selects the offset of a new cache entry, and thereby the entries to evict.

#ifndef GEMMD_SERVER_WEIGHTS_CACHE_EVICTION_POLICY_H_
#define GEMMD_SERVER_WEIGHTS_CACHE_EVICTION_POLICY_H_

#include <cstdint>

#include "absl/types/span.h"

namespace gemmd {

struct AllocatedRange {
  int64_t offset = 0;
  int64_t size_bytes = 0;
  int64_t last_use = 0;  // Positive; higher is more recent.
};

// Returns the lowest offset of a free range of `size_bytes`. If there is none,
// returns the offset that minimizes the highest `last_use` among the overlapped
// ranges. Plain LRU eviction would free the same range first, but would also
// evict older entries outside it. Takes linear time.
//
// Requires `ranges` sorted by offset, and `size_bytes` <= `capacity_bytes`.
int64_t SelectEvictionOffset(absl::Span<const AllocatedRange> ranges,
                             int64_t capacity_bytes, int64_t size_bytes);

}  // namespace gemmd

#endif  // GEMMD_SERVER_WEIGHTS_CACHE_EVICTION_POLICY_H_
