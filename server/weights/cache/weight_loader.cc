#include "server/weights/cache/weight_loader.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/strings/str_format.h"
#include "common/base/integer_math.h"
#include "common/base/status_macros.h"
#include "common/tensor/options.h"
#include "server/weights/cache/arena.h"
#include "server/weights/store/weight_name.h"

namespace gemmd {
namespace {

LoadPlan PlanPacking(const Backend& backend, const TensorSpec& spec,
                     WeightUse use, int64_t staging_bytes) {
  const Dims& dims = spec.dims;
  LoadPlan plan = {.shape = {spec.dtype, /*n=*/1, /*k=*/dims.back()}};
  if (dims.size() > 1) {
    plan.shape.n = dims[dims.size() - 2];
    if (use == WeightUse::kB) {
      std::swap(plan.shape.n, plan.shape.k);
      plan.stored_layout = Layout::kMNMajor;
    }
  }
  plan.matrix_count = GetElementCount(dims) / (plan.shape.n * plan.shape.k);
  plan.packed_layout = backend.GetPackedLayout(plan.shape);
  plan.packed_layout.bytes =
      RoundUp(plan.packed_layout.bytes, kWeightAlignment);
  const int64_t panel_bytes = std::min(plan.shape.n, kPanelWidth) *
                              plan.shape.k * GetElementSize(spec.dtype);
  if (panel_bytes > staging_bytes) plan.scratch_bytes = panel_bytes;
  plan.bytes =
      plan.matrix_count * plan.packed_layout.bytes + plan.scratch_bytes;
  return plan;
}

}  // namespace

int64_t GetMaxLoaderStagingBytes(const DeviceInfo& device) {
  constexpr int64_t kMaxMiB = 32;
  if (device.is_discrete) return kMaxMiB << 20;
  return std::clamp<int64_t>(device.free_bytes / 64 >> 20, 1, kMaxMiB) << 20;
}

absl::StatusOr<std::unique_ptr<WeightLoader>> WeightLoader::Create(
    Backend& backend, int64_t staging_bytes, KernelTimesCallback on_kernels) {
  GEMMD_ASSIGN_OR_RETURN(
      Buffer staging,
      backend.AllocateMemory(MemorySpace::kHost, staging_bytes));
  auto loader = absl::WrapUnique(
      new WeightLoader(backend, std::move(staging), staging_bytes));
  GEMMD_ASSIGN_OR_RETURN(loader->stream_, backend.CreateStream(0));
  loader->on_kernels_ = std::move(on_kernels);
  return loader;
}

WeightLoader::WeightLoader(const Backend& backend, Buffer staging,
                           int64_t staging_bytes)
    : backend_(backend),
      staging_(std::move(staging)),
      staging_bytes_(staging_bytes) {}

absl::StatusOr<LoadPlan> WeightLoader::Plan(const WeightInfo& weight,
                                            WeightUse use,
                                            int64_t max_bytes) const {
  LoadPlan plan = {.bytes = GetByteCount(weight.spec)};
  // The `max_bytes` check keeps the padded size from overflowing.
  if (use != WeightUse::kEpilogueOperand && plan.bytes > 0 &&
      plan.bytes <= max_bytes) {
    plan = PlanPacking(backend_, weight.spec, use, staging_bytes_);
  }
  if (plan.shape.k > kMaxK) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the weight %s, %s, has k = %d, above the limit of %d; correct "
        "trans_b, or split k across calls and sum the results",
        QuoteText(weight.name), ToString(weight.spec), plan.shape.k, kMaxK));
  }
  if (plan.bytes <= max_bytes) return plan;
  return absl::InvalidArgumentError(absl::StrFormat(
      "the weight %s, %s, requires %d bytes on the device, but the cache has "
      "%d; split it, use a narrower dtype, or raise --weight-cache-bytes",
      QuoteText(weight.name), ToString(weight.spec), plan.bytes, max_bytes));
}

absl::StatusOr<Operand> WeightLoader::Load(const WeightFile& file,
                                           const LoadPlan& plan,
                                           std::byte* destination) {
  GEMMD_ASSIGN_OR_RETURN(WeightReader reader, WeightReader::Open(file));
  absl::Status status =
      plan.matrix_count > 0
          ? PackMatrices(reader, plan, destination)
          : CopyBlocks(reader, {.bytes = plan.bytes}, destination);
  if (status.ok()) status = reader.Verify();
  // Also after a failure, since the caller then reuses `destination`.
  status.Update(SynchronizeStream());
  GEMMD_RETURN_IF_ERROR(status);
  const int64_t batch_stride =
      plan.matrix_count > 1
          ? plan.packed_layout.bytes / GetElementSize(plan.shape.dtype)
          : 0;
  return Operand{destination, plan.packed_layout.stride,
                 plan.packed_layout.layout, MemorySpace::kResident,
                 batch_stride};
}

WeightLoader::StridedBlocks WeightLoader::GetFileBlocks(const LoadPlan& plan,
                                                        int64_t matrix_index,
                                                        Range mn_range) {
  const auto [dtype, n, k] = plan.shape;
  const int64_t size = GetElementSize(dtype);
  const int64_t start = matrix_index * n * k;
  if (plan.stored_layout == Layout::kKMajor || mn_range.count == n) {
    return {(start + mn_range.first * k) * size, mn_range.count * k * size};
  }
  return {(start + mn_range.first) * size, mn_range.count * size, k, n * size};
}

absl::Status WeightLoader::PackMatrices(WeightReader& reader,
                                        const LoadPlan& plan,
                                        std::byte* destination) {
  const auto [dtype, n, k] = plan.shape;
  const int64_t k_vector_bytes = k * GetElementSize(dtype);
  const int64_t chunk_mn_extent =
      std::max<int64_t>(staging_bytes_ / k_vector_bytes / kPanelWidth, 1) *
      kPanelWidth;
  std::byte* const scratch = destination + plan.bytes - plan.scratch_bytes;
  for (int64_t matrix_index = 0; matrix_index < plan.matrix_count;
       ++matrix_index) {
    for (int64_t first = 0; first < n; first += chunk_mn_extent) {
      const int64_t mn_extent = std::min(chunk_mn_extent, n - first);
      const StridedBlocks blocks =
          GetFileBlocks(plan, matrix_index, {first, mn_extent});
      Operand chunk_operand = {
          scratch, plan.stored_layout == Layout::kKMajor ? k : mn_extent,
          plan.stored_layout, MemorySpace::kDevice};
      if (plan.scratch_bytes > 0) {
        GEMMD_RETURN_IF_ERROR(CopyBlocks(reader, blocks, scratch));
      } else {
        GEMMD_ASSIGN_OR_RETURN(
            chunk_operand.data,
            StageChunk(reader, blocks, {0, mn_extent * k_vector_bytes}));
        chunk_operand.memory = MemorySpace::kHost;
      }
      GEMMD_RETURN_IF_ERROR(stream_->PackWeight(
          {dtype, mn_extent, k}, chunk_operand,
          destination + matrix_index * plan.packed_layout.bytes +
              first * plan.packed_layout.stride * GetElementSize(dtype)));
    }
  }
  return absl::OkStatus();
}

absl::Status WeightLoader::CopyBlocks(WeightReader& reader,
                                      const StridedBlocks& blocks,
                                      std::byte* destination) {
  const int64_t bytes = blocks.count * blocks.bytes;
  for (int64_t first = 0; first < bytes; first += staging_bytes_) {
    const Range chunk = {first, std::min(staging_bytes_, bytes - first)};
    GEMMD_ASSIGN_OR_RETURN(const std::byte* staged,
                           StageChunk(reader, blocks, chunk));
    GEMMD_RETURN_IF_ERROR(
        stream_->CopyMemory({destination + first, staged, chunk.count}));
  }
  return absl::OkStatus();
}

absl::StatusOr<const std::byte*> WeightLoader::StageChunk(
    WeightReader& reader, const StridedBlocks& blocks, Range chunk) {
  if (staging_offset_ + chunk.count > staging_bytes_) {
    GEMMD_RETURN_IF_ERROR(SynchronizeStream());
  }
  std::byte* const staged = staging_.get() + staging_offset_;
  staging_offset_ += RoundUp(chunk.count, kWeightAlignment);
  for (int64_t completed_bytes = 0; completed_bytes < chunk.count;) {
    const int64_t block_index = (chunk.first + completed_bytes) / blocks.bytes;
    const int64_t block_offset = (chunk.first + completed_bytes) % blocks.bytes;
    const int64_t size =
        std::min(blocks.bytes - block_offset, chunk.count - completed_bytes);
    GEMMD_RETURN_IF_ERROR(
        reader.Read(blocks.offset + block_index * blocks.stride + block_offset,
                    staged + completed_bytes, size));
    completed_bytes += size;
  }
  return staged;
}

absl::Status WeightLoader::SynchronizeStream() {
  staging_offset_ = 0;
  const absl::StatusOr<std::vector<KernelTime>> kernel_times =
      stream_->Synchronize();
  if (kernel_times.ok()) on_kernels_(*kernel_times);
  return kernel_times.status();
}

}  // namespace gemmd
