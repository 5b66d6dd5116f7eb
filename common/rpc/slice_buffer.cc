#include "common/rpc/slice_buffer.h"

#include <algorithm>
#include <utility>

#include "grpcpp/support/byte_buffer.h"

namespace gemmd {

SliceBuffer::SliceBuffer(std::vector<grpc::Slice> slices)
    : slices_(std::move(slices)) {
  end_offsets_.reserve(slices_.size());
  for (const grpc::Slice& slice : slices_) {
    end_offsets_.push_back(size() + static_cast<int64_t>(slice.size()));
  }
}

absl::StatusOr<SliceBuffer> SliceBuffer::Create(
    const grpc::ByteBuffer& buffer) {
  std::vector<grpc::Slice> slices;
  if (!buffer.Dump(&slices).ok()) {
    return absl::InvalidArgumentError("the call has no readable message");
  }
  return SliceBuffer(std::move(slices));
}

void SliceBuffer::Copy(ByteRange range, void* destination) const {
  auto* output = static_cast<uint8_t*>(destination);
  const int64_t end_offset = range.offset + range.size;
  int64_t offset = range.offset;
  auto i =
      std::ranges::upper_bound(end_offsets_, offset) - end_offsets_.begin();
  for (; offset < end_offset; ++i) {
    const int64_t count = std::min(end_offset, end_offsets_[i]) - offset;
    output = std::copy_n(slices_[i].end() - (end_offsets_[i] - offset), count,
                         output);
    offset += count;
  }
}

}  // namespace gemmd
