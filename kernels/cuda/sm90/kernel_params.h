// The parameters of the sm90 GEMM kernel.

#ifndef GEMMD_KERNELS_CUDA_SM90_KERNEL_PARAMS_H_
#define GEMMD_KERNELS_CUDA_SM90_KERNEL_PARAMS_H_

#include <cuda.h>
#include <vector_types.h>

#include <cstdint>

#include "kernels/cuda/epilogue/epilogue_params.h"
#include "kernels/cuda/planner/kernel_config.h"
#include "kernels/cuda/planner/sm90_kernel_traits.h"
#include "kernels/cuda/primitives/block_swizzle.h"
#include "kernels/cuda/primitives/kernel_timer.h"
#include "kernels/cuda/primitives/mma_type.h"

namespace gemmd::cuda::sm90 {

// Describes the TMA loads of A or B. A k-tile consists of one or more boxes.
// With multicast, each block that needs the k-tile loads a range of every box's
// rows for the whole multicast group.
struct TmaLoadParams {
  CUtensorMap tensor_map;
  Layout layout;
  bool is_resident;
  int batch_step;    // 0 broadcasts one matrix; otherwise 1.
  int2 k_tile_step;  // In tensor map columns (x) and rows (y).
  int2 box_step;     // Between consecutive boxes of a stage.
  int box_count;     // Per k-tile.
  int box_bytes;     // Stride between boxes in shared memory.
  int load_bytes;  // Per k-tile; smaller if the matrix is smaller than a tile.
  bool is_multicast;
  int multicast_row_count;
  // The first row of the last block's range, which is shifted back if the
  // ranges do not divide the box.
  int last_multicast_row;
  int row_bytes;
  int stage_offset;
  bool is_read_once;  // Selects the L2 evict-first policy.
};

// The size of a TMA store box along the MMA's N dimension. Its other extent is
// kMmaM: rows of D, or columns for OperandOrder::kSwapAB.
inline constexpr int kStoreBoxInnerBytes = kKTileBytes;

struct KernelParams {
  TmaLoadParams a;
  TmaLoadParams b;
  CUtensorMap d;  // For EpiloguePath::kTmaStore.
  EpiloguePath epilogue_path;
  MmaType mma_type;
  OperandOrder operand_order;
  int consumer_warp_count;
  int consumer_group_thread_count;  // Threads that release a stage together.
  int stage_count;
  int k_tiles_per_stage;
  int stage_bytes;
  AccumulationSchedule schedule;
  BlockSwizzle swizzle;
  EpilogueParams epilogue_params;
  KernelTimestamps* timestamps;
};

// `mma_n` is an element of GetSupportedMmaNs() for the MmaKind.
const void* GetFloatKernel(int mma_n);
const void* GetInt8Kernel(int mma_n);
const void* GetBf16x3Kernel(int mma_n);
const void* GetF64Kernel(int mma_n);

}  // namespace gemmd::cuda::sm90

#endif  // GEMMD_KERNELS_CUDA_SM90_KERNEL_PARAMS_H_
