// The memory that a request passes to the engine, and that a result returns.

#ifndef GEMMD_SERVER_ENGINE_BUFFERS_H_
#define GEMMD_SERVER_ENGINE_BUFFERS_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "common/base/byte_source.h"

namespace gemmd {

// Bytes that the engine copies once, into staging memory. It releases `source`,
// such as a received message, after that copy.
struct InputBuffer {
  std::shared_ptr<const ByteSource> source;
  ByteRange range;
};

// Contiguous bytes, which stay valid and charged to the response quota until
// the last copy of `owner` is destroyed.
struct OutputBuffer {
  const std::byte* data = nullptr;
  int64_t size = 0;
  std::shared_ptr<const void> owner;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_ENGINE_BUFFERS_H_
