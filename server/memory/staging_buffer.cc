#include "server/memory/staging_buffer.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "absl/strings/str_cat.h"
#include "common/base/status_macros.h"

namespace gemmd {
namespace {

absl::StatusOr<Buffer> AllocateBuffer(Backend& backend, MemorySpace memory,
                                      int64_t bytes) {
  absl::StatusOr<Buffer> buffer = backend.AllocateMemory(memory, bytes);
  if (!absl::IsResourceExhausted(buffer.status())) return buffer;
  return absl::ResourceExhaustedError(
      absl::StrCat(buffer.status().message(), "; lower --memory-bytes"));
}

}  // namespace

absl::StatusOr<StagingBuffer> StagingBuffer::Create(Backend& backend,
                                                    int64_t bytes) {
  GEMMD_ASSIGN_OR_RETURN(Buffer host,
                         AllocateBuffer(backend, MemorySpace::kHost, bytes));
  StagingBuffer staging(std::move(host), bytes);
  if (backend.info().is_discrete) {
    GEMMD_ASSIGN_OR_RETURN(
        staging.device_, AllocateBuffer(backend, MemorySpace::kDevice, bytes));
  }
  return staging;
}

void CopyToStaging(const ByteSource& source, ByteRange range,
                   const HostDeviceRange& destination) {
  int64_t offset = 0;
#ifdef __SSE2__
  // Only the GPU reads these bytes. Non-temporal stores avoid a read of each
  // cache line, which makes requests of 512 KiB about 10% faster.
  __m128i block[256];
  constexpr int64_t kBlockBytes = sizeof(block);
  if (destination.GetTransferBytes() >= 16 * kBlockBytes) {
    for (; offset + kBlockBytes <= range.size; offset += kBlockBytes) {
      source.Copy({range.offset + offset, kBlockBytes}, block);
      auto* output = reinterpret_cast<__m128i*>(destination.host + offset);
      for (const __m128i& vector : block) _mm_stream_si128(output++, vector);
    }
    _mm_sfence();
  }
#endif
  source.Copy({range.offset + offset, range.size - offset},
              destination.host + offset);
}

}  // namespace gemmd
