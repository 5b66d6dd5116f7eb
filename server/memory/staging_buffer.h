// The memory for the inputs and outputs of requests, allocated at start-up.

#ifndef GEMMD_SERVER_MEMORY_STAGING_BUFFER_H_
#define GEMMD_SERVER_MEMORY_STAGING_BUFFER_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "common/base/byte_source.h"
#include "kernels/backend.h"
#include "server/memory/host_device_range.h"

namespace gemmd {

// Pinned memory and, on a discrete device, a device buffer of the same size. A
// reservation covers the same range of both, so an admitted request never waits
// for device memory, and its inputs stay on the device between its subtasks.
class StagingBuffer {
 public:
  static absl::StatusOr<StagingBuffer> Create(Backend& backend, int64_t bytes);

  HostDeviceRange range() const {
    return {host_.get(), device_ ? device_->get() : host_.get(), bytes_};
  }

 private:
  StagingBuffer(Buffer host, int64_t bytes)
      : host_(std::move(host)), bytes_(bytes) {}

  Buffer host_;
  std::optional<Buffer> device_;
  int64_t bytes_;
};

// Copies `range` of `source` to `destination.host`, which is 16-byte aligned.
void CopyToStaging(const ByteSource& source, ByteRange range,
                   const HostDeviceRange& destination);

}  // namespace gemmd

#endif  // GEMMD_SERVER_MEMORY_STAGING_BUFFER_H_
