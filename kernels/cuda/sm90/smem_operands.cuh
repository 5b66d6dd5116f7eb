// The shared memory addresses of a consumer warpgroup's MMA operands.

#ifndef GEMMD_KERNELS_CUDA_SM90_SMEM_OPERANDS_CUH_
#define GEMMD_KERNELS_CUDA_SM90_SMEM_OPERANDS_CUH_

#include <cstdint>

#include "kernels/cuda/sm90/kernel_params.h"
#include "kernels/cuda/sm90/pipeline.cuh"

namespace gemmd::cuda::sm90 {

struct SmemOperand {
  __device__ SmemOperand(const TmaLoadParams& load_params,
                         const TmaPipeline& pipeline, int first_mn_index)
      : address(pipeline.first_stage_address() + load_params.stage_offset +
                first_mn_index * kKTileBytes),
        k_tile_bytes(load_params.box_count * load_params.box_bytes),
        is_mn_major(load_params.layout == Layout::kMNMajor) {}

  uint32_t address;  // In the first stage.
  uint32_t k_tile_bytes;
  bool is_mn_major;
};

struct SmemOperands {
  __device__ SmemOperands(const KernelParams& params,
                          const TmaPipeline& pipeline, int warp)
      : mma_a(
            params.operand_order == OperandOrder::kSwapAB ? params.b : params.a,
            pipeline, warp / kWarpsPerWarpgroup * kWgmmaM),
        mma_b(
            params.operand_order == OperandOrder::kSwapAB ? params.a : params.b,
            pipeline, 0),
        mma_type(params.mma_type),
        k_tiles_per_stage(params.k_tiles_per_stage) {}

  SmemOperand mma_a;
  SmemOperand mma_b;
  MmaType mma_type;
  int k_tiles_per_stage;
};

// Calls `function` with the operand layouts as template arguments, because they
// are encoded in the instructions. Only the mainloop in `function` is
// instantiated per layout; the rest of the kernel is shared.
template <typename Function>
__device__ void DispatchOnLayouts(const SmemOperands& operands,
                                  Function function) {
  using enum Layout;
  if (!operands.mma_a.is_mn_major && !operands.mma_b.is_mn_major) {
    function.template operator()<kKMajor, kKMajor>();
  } else if (!operands.mma_a.is_mn_major) {
    function.template operator()<kKMajor, kMNMajor>();
  } else if (!operands.mma_b.is_mn_major) {
    function.template operator()<kMNMajor, kKMajor>();
  } else {
    function.template operator()<kMNMajor, kMNMajor>();
  }
}

}  // namespace gemmd::cuda::sm90

#endif  // GEMMD_KERNELS_CUDA_SM90_SMEM_OPERANDS_CUH_
