#include "kernels/cuda/sm80/launch.h"
#include "common/base/status_macros.h"
#include "kernels/cuda/planner/sm80_kernel_traits.h"
#include "kernels/cuda/runtime/cuda_api.h"
#include "kernels/cuda/sm80/kernel_params.h"

namespace gemmd::cuda::sm80 {

absl::Status LoadKernels(const DeviceSpec& device) {
  for (const DType accumulator_dtype :
       {DType::kF32, DType::kF64, DType::kI32}) {
    for (const KernelTraits& traits : kKernelTraits) {
      const void* kernel =
          GetKernel(accumulator_dtype, FindTraitsIndex(traits.tile));
      if (kernel == nullptr) continue;
      GEMMD_RETURN_IF_ERROR(
          LoadKernel(kernel, device.max_smem_bytes_per_block));
    }
  }
  return absl::OkStatus();
}

absl::Status LaunchGemm(const PlannedGemm& gemm, LaunchQueue& queue) {
  const AccumulationOrder& accumulation_order =
      gemm.descriptor.accumulation_order;
  const int traits_index = FindTraitsIndex(gemm.config.tile);
  KernelParams params = {
      .a = gemm.a,
      .b = gemm.b,
      .k_bytes = static_cast<int>(accumulation_order.k *
                                  GetElementSize(accumulation_order.dtype)),
      .mma_type = GetMmaType(accumulation_order),
      .schedule =
          GetAccumulationSchedule(accumulation_order, KernelFamily::kSm80),
      .swizzle = gemm.swizzle,
      .epilogue_params = gemm.epilogue_params};
  return queue.LaunchKernel(
      {.kernel = GetKernel(GetAccumulatorType(accumulation_order.dtype),
                           traits_index),
       .block_count = gemm.swizzle.GetClusterCount(),
       .thread_count = kKernelTraits[traits_index].GetThreadCount(),
       .smem_bytes = kKernelTraits[traits_index].GetSmemBytes(),
       .label = {KernelStage::kGemm, "portable", accumulation_order.dtype}},
      params);
}

}  // namespace gemmd::cuda::sm80
