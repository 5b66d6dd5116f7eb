#include "server/memory/range_allocator.h"

#include <iterator>

namespace gemmd {

std::optional<int64_t> RangeAllocator::Allocate(int64_t size) {
  const auto fit = by_size_.lower_bound({size, 0});
  if (fit == by_size_.end()) return std::nullopt;
  const auto [free_size, offset] = *fit;
  RemoveFreeRange(offset, free_size);
  if (free_size > size) AddFreeRange(offset + size, free_size - size);
  return offset;
}

void RangeAllocator::Free(int64_t offset, int64_t size) {
  if (const auto next = size_by_offset_.find(offset + size);
      next != size_by_offset_.end()) {
    size += next->second;
    RemoveFreeRange(next->first, next->second);
  }
  if (const auto next = size_by_offset_.lower_bound(offset);
      next != size_by_offset_.begin()) {
    const auto [free_offset, free_size] = *std::prev(next);
    if (free_offset + free_size == offset) {
      RemoveFreeRange(free_offset, free_size);
      return AddFreeRange(free_offset, free_size + size);
    }
  }
  AddFreeRange(offset, size);
}

void RangeAllocator::AddFreeRange(int64_t offset, int64_t size) {
  size_by_offset_.emplace(offset, size);
  by_size_.emplace(size, offset);
}

void RangeAllocator::RemoveFreeRange(int64_t offset, int64_t size) {
  size_by_offset_.erase(offset);
  by_size_.erase({size, offset});
}

}  // namespace gemmd
