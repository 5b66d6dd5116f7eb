// Read access to bytes that need not be contiguous in memory.

#ifndef GEMMD_COMMON_BASE_BYTE_SOURCE_H_
#define GEMMD_COMMON_BASE_BYTE_SOURCE_H_

#include <cstdint>

namespace gemmd {

struct ByteRange {
  int64_t offset = 0;
  int64_t size = 0;
};

// Immutable, and therefore thread-safe.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  // Copies `range`, which lies within this source, to `destination`.
  virtual void Copy(ByteRange range, void* destination) const = 0;
};

}  // namespace gemmd

#endif  // GEMMD_COMMON_BASE_BYTE_SOURCE_H_
