// A range of staging memory, addressed from the host and from the device.

#ifndef GEMMD_SERVER_MEMORY_HOST_DEVICE_RANGE_H_
#define GEMMD_SERVER_MEMORY_HOST_DEVICE_RANGE_H_

#include <cstddef>
#include <cstdint>

namespace gemmd {

// On a discrete device, `host` is pinned memory and `device` is a separate
// buffer of the same size. Otherwise the two addresses are equal.
struct HostDeviceRange {
  HostDeviceRange GetSubrange(int64_t offset, int64_t subrange_bytes) const {
    return {host + offset, device + offset, subrange_bytes};
  }

  // Returns the size of a copy between `host` and `device`: 0 if they are
  // equal.
  int64_t GetTransferBytes() const { return host == device ? 0 : bytes; }

  std::byte* host = nullptr;
  std::byte* device = nullptr;
  int64_t bytes = 0;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_MEMORY_HOST_DEVICE_RANGE_H_
