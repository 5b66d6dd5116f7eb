// Loads a weight from its file into device memory, in chunks.

#ifndef GEMMD_SERVER_WEIGHTS_CACHE_WEIGHT_LOADER_H_
#define GEMMD_SERVER_WEIGHTS_CACHE_WEIGHT_LOADER_H_

#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/backend.h"
#include "kernels/subproblem.h"
#include "server/weights/store/weight_file.h"

namespace gemmd {

// The number of concurrent loads.
inline constexpr int kWeightLoaderCount = 4;

// Returns the size limit of one loader's staging buffer: 32 MiB, which holds a
// bf16 panel up to k = 262144, or less on a CPU with under 2 GiB of memory.
int64_t GetMaxLoaderStagingBytes(const DeviceInfo& device);

// The device layout of a weight for one WeightUse.
struct LoadPlan {
  int64_t bytes = 0;
  int64_t matrix_count = 0;  // 0 copies the elements without packing.
  WeightShape shape;         // Of one matrix.
  Layout stored_layout = Layout::kKMajor;
  PackedLayout packed_layout;  // Its `bytes` is the batch stride.
  // Scratch memory at the end of `bytes`, in which a panel that exceeds the
  // staging buffer is assembled.
  int64_t scratch_bytes = 0;
};

// Receives the durations of the pack kernels, on the loading thread.
using KernelTimesCallback = std::function<void(absl::Span<const KernelTime>)>;

// Owns a stream without a workspace, and a pinned staging buffer. A load
// allocates no device or pinned memory. Only the const methods are thread-safe.
class WeightLoader {
 public:
  static absl::StatusOr<std::unique_ptr<WeightLoader>> Create(
      Backend& backend, int64_t staging_bytes, KernelTimesCallback on_kernels);

  // InvalidArgument: the weight needs more than `max_bytes`, or k > kMaxK.
  absl::StatusOr<LoadPlan> Plan(const WeightInfo& weight, WeightUse use,
                                int64_t max_bytes) const;

  // Writes `plan.bytes` at `destination`, and synchronizes the stream.
  //
  // DataLoss: the file is corrupt.
  absl::StatusOr<Operand> Load(const WeightFile& file, const LoadPlan& plan,
                               std::byte* destination);

 private:
  // `count` blocks of a weight file, of `bytes` each, `stride` bytes apart.
  struct StridedBlocks {
    int64_t offset = 0;
    int64_t bytes = 0;
    int64_t count = 1;
    int64_t stride = 0;
  };

  WeightLoader(const Backend& backend, Buffer staging, int64_t staging_bytes);

  static StridedBlocks GetFileBlocks(const LoadPlan& plan, int64_t matrix_index,
                                     Range mn_range);

  absl::Status PackMatrices(WeightReader& reader, const LoadPlan& plan,
                            std::byte* destination);

  // Copies `blocks` contiguously to `destination`, in device memory.
  absl::Status CopyBlocks(WeightReader& reader, const StridedBlocks& blocks,
                          std::byte* destination);

  // Reads the byte range `chunk` of the concatenated `blocks` into the staging
  // buffer. The result is valid until the stream is synchronized.
  absl::StatusOr<const std::byte*> StageChunk(WeightReader& reader,
                                              const StridedBlocks& blocks,
                                              Range chunk);
  absl::Status SynchronizeStream();

  const Backend& backend_;
  const Buffer staging_;
  const int64_t staging_bytes_;
  std::unique_ptr<Stream> stream_;
  KernelTimesCallback on_kernels_;
  int64_t staging_offset_ = 0;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_WEIGHTS_CACHE_WEIGHT_LOADER_H_
