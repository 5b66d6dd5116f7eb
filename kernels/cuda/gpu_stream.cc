#include "kernels/cuda/gpu_stream.h"

#include <algorithm>
#include <map>
#include <utility>

#include "common/base/status_macros.h"
#include "kernels/cuda/dispatch/problem_splitter.h"
#include "kernels/cuda/pack/launch.h"
#include "kernels/cuda/runtime/cuda_api.h"
#include "kernels/cuda/top_k/top_k.h"
#include "kernels/subproblem.h"

namespace gemmd::cuda {

Planner MakeCachingPlanner(const DeviceSpec& device) {
  constexpr size_t kMaxCacheSize = 16384;
  return [device, cache = std::map<GemmDescriptor, KernelConfig>()](
             const GemmDescriptor& descriptor) mutable {
    if (cache.size() == kMaxCacheSize) cache.clear();
    const auto [entry, is_new] = cache.try_emplace(descriptor);
    if (is_new) entry->second = SelectKernelConfig(descriptor, device);
    return entry->second;
  };
}

absl::StatusOr<std::unique_ptr<GpuStream>> GpuStream::Create(const Gpu& gpu,
                                                             Options options) {
  GEMMD_RETURN_IF_ERROR(
      CheckCudaError(cudaSetDevice(gpu.ordinal), "select the GPU"));
  GEMMD_ASSIGN_OR_RETURN(
      LaunchQueue queue,
      LaunchQueue::Create(
          {gpu.enable_pdl, options.times_kernels, options.is_high_priority}));
  GEMMD_ASSIGN_OR_RETURN(
      Buffer workspace,
      AllocateBuffer(MemorySpace::kDevice, options.workspace_bytes));
  return std::unique_ptr<GpuStream>(new GpuStream(
      gpu, std::move(options), std::move(queue), std::move(workspace)));
}

GpuStream::GpuStream(Gpu gpu, Options options, LaunchQueue queue,
                     Buffer workspace)
    : gpu_(std::move(gpu)),
      options_(std::move(options)),
      workspace_(std::move(workspace)),
      queue_(std::move(queue)) {}

absl::Status GpuStream::SetCurrentDevice() const {
  return CheckCudaError(cudaSetDevice(gpu_.ordinal), "select the GPU");
}

absl::Status GpuStream::CopyMemory(const Transfer& transfer) {
  GEMMD_RETURN_IF_ERROR(SetCurrentDevice());
  return CheckCudaError(
      cudaMemcpyAsync(transfer.destination, transfer.source, transfer.bytes,
                      cudaMemcpyDefault, handle()),
      "copy");
}

absl::Status GpuStream::PackWeight(const WeightShape& shape, const Operand& b,
                                   void* destination) {
  GEMMD_RETURN_IF_ERROR(SetCurrentDevice());
  if (shape.k == 0) return absl::OkStatus();
  // The pack kernel's thread index has 32 bits.
  constexpr int64_t kMaxLaunchBytes = int64_t{4} << 30;
  const int64_t stride_bytes =
      GetPackedStrideBytes(shape.dtype, shape.k, PackMode::kCopy);
  const int64_t mn_extent_per_launch = kMaxLaunchBytes / stride_bytes;
  for (int64_t mn_index = 0; mn_index < shape.n;
       mn_index += mn_extent_per_launch) {
    const auto mn_extent =
        static_cast<int>(std::min(mn_extent_per_launch, shape.n - mn_index));
    GEMMD_RETURN_IF_ERROR(LaunchPack(
        {.dtype = shape.dtype, .k = shape.k}, PackMode::kCopy,
        {.source = SliceOperand(b, shape.dtype, mn_index),
         .matrix_mn_extent = mn_extent,
         .mn_extent = mn_extent,
         .destination =
             static_cast<std::byte*>(destination) + mn_index * stride_bytes,
         .stride_bytes = stride_bytes},
        queue_));
  }
  return absl::OkStatus();
}

absl::Status GpuStream::LaunchGemm(const ProblemGroup& group) {
  GEMMD_RETURN_IF_ERROR(SetCurrentDevice());
  const LaunchContext context = {
      gpu_.spec, options_.planner, queue_,
      absl::MakeSpan(workspace_.get(), options_.workspace_bytes)};
  if (!group.problems.empty() && group.problems[0].top_k.count > 0) {
    return LaunchTopK(group, context);
  }
  return LaunchSplitToFit(group, {}, context);
}

absl::StatusOr<std::vector<KernelTime>> GpuStream::Synchronize() {
  GEMMD_RETURN_IF_ERROR(SetCurrentDevice());
  return queue_.Synchronize();
}

}  // namespace gemmd::cuda
