// The bytes of a received message, in the gRPC slices in which they arrived.

#ifndef GEMMD_COMMON_RPC_SLICE_BUFFER_H_
#define GEMMD_COMMON_RPC_SLICE_BUFFER_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/byte_source.h"
#include "grpcpp/support/slice.h"

namespace grpc {
class ByteBuffer;
}

namespace gemmd {

// Shares the memory of its slices, and may outlive the ByteBuffer that they
// came from.
class SliceBuffer final : public ByteSource {
 public:
  explicit SliceBuffer(std::vector<grpc::Slice> slices = {});

  // InvalidArgument: `buffer` holds no message, or cannot be decompressed.
  static absl::StatusOr<SliceBuffer> Create(const grpc::ByteBuffer& buffer);

  int64_t size() const {
    return end_offsets_.empty() ? 0 : end_offsets_.back();
  }

  void Copy(ByteRange range, void* destination) const override;

 private:
  std::vector<grpc::Slice> slices_;
  std::vector<int64_t> end_offsets_;  // One for each slice.
};

}  // namespace gemmd

#endif  // GEMMD_COMMON_RPC_SLICE_BUFFER_H_
