// Suballocates a buffer that is allocated at start-up.

#ifndef GEMMD_SERVER_MEMORY_RANGE_ALLOCATOR_H_
#define GEMMD_SERVER_MEMORY_RANGE_ALLOCATOR_H_

#include <cstdint>
#include <optional>
#include <utility>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"

namespace gemmd {

// Best fit, which preserves large free ranges. Offsets are sums of sizes, so
// they have the alignment that all sizes share. Not thread-safe.
class RangeAllocator {
 public:
  explicit RangeAllocator(int64_t capacity) { AddFreeRange(0, capacity); }

  // Returns the offset of `size` > 0 bytes, if a free range is large enough.
  std::optional<int64_t> Allocate(int64_t size);

  void Free(int64_t offset, int64_t size);

 private:
  void AddFreeRange(int64_t offset, int64_t size);
  void RemoveFreeRange(int64_t offset, int64_t size);

  absl::btree_map<int64_t, int64_t> size_by_offset_;
  absl::btree_set<std::pair<int64_t, int64_t>> by_size_;  // (size, offset)
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_MEMORY_RANGE_ALLOCATOR_H_
