#include "common/tensor/tensor.h"

#include <sys/mman.h>

#include <atomic>
#include <functional>
#include <new>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace gemmd {
namespace {

// One page fault per 4 KiB takes longer than filling the page from a socket.
// Most systems enable transparent huge pages only after madvise().
void RequestHugePages(void* data, size_t byte_count) {
  constexpr size_t kHugePageBytes = 2 << 20;
  if (std::align(kHugePageBytes, kHugePageBytes, data, byte_count) == nullptr)
    return;
  madvise(data, byte_count - byte_count % kHugePageBytes, MADV_HUGEPAGE);
}

// glibc reuses freed blocks of up to 32 MiB, and maps new zeroed pages for
// larger ones. That adds 25% to the latency of a call whose result has that
// size.
constexpr int64_t kMinCachedBytes = 16 << 20;
constexpr int64_t kMaxCachedBytes = 256 << 20;

struct CachedBuffer {
  std::unique_ptr<std::byte[]> data;
  int64_t byte_count;
};
std::atomic<CachedBuffer*> cached_buffer = nullptr;

// Returns null if the allocation fails.
std::byte* AllocateBuffer(int64_t byte_count) {
  if (byte_count >= kMinCachedBytes) {
    const std::unique_ptr<CachedBuffer> cached(cached_buffer.exchange(nullptr));
    if (cached && cached->byte_count == byte_count)
      return cached->data.release();
  }
  auto* data = new (std::nothrow) std::byte[byte_count];
  if (data != nullptr) RequestHugePages(data, byte_count);
  return data;
}

}  // namespace

void Tensor::BufferDeleter::operator()(std::byte* data) const {
  std::unique_ptr<std::byte[]> owned(data);
  if (byte_count < kMinCachedBytes || byte_count > kMaxCachedBytes) return;
  delete cached_buffer.exchange(new CachedBuffer{std::move(owned), byte_count});
}

std::optional<int64_t> GetCheckedByteCount(const TensorSpec& spec) {
  int64_t byte_count = GetElementSize(spec.dtype);
  for (const int64_t dim : spec.dims) {
    if (dim < 0 ||
        (dim > 0 && __builtin_mul_overflow(byte_count, dim, &byte_count))) {
      return std::nullopt;
    }
  }
  return GetByteCount(spec);
}

int64_t GetElementCount(absl::Span<const int64_t> dims) {
  return std::accumulate(dims.begin(), dims.end(), int64_t{1},
                         std::multiplies<>());
}

int64_t GetByteCount(const TensorSpec& spec) {
  return GetElementCount(spec.dims) * GetElementSize(spec.dtype);
}

std::string ToString(absl::Span<const int64_t> dims) {
  return absl::StrCat("[", absl::StrJoin(dims, ", "), "]");
}

std::string ToString(const TensorSpec& spec) {
  return absl::StrCat(GetDTypeName(spec.dtype), ToString(spec.dims));
}

absl::StatusOr<Tensor> Tensor::Allocate(TensorSpec spec) {
  const std::optional<int64_t> byte_count = GetCheckedByteCount(spec);
  if (!byte_count) {
    return absl::InvalidArgumentError(absl::StrCat(
        ToString(spec), " has a negative dimension, or its size overflows"));
  }
  Tensor tensor;
  tensor.data_ = {AllocateBuffer(*byte_count), BufferDeleter{*byte_count}};
  if (tensor.data_ == nullptr) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "no memory for the ", *byte_count, " bytes of ", ToString(spec)));
  }
  tensor.spec_ = std::move(spec);
  return tensor;
}

}  // namespace gemmd
