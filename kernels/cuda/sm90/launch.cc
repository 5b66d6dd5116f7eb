#include <algorithm>
#include <utility>

#include "common/base/status_macros.h"
#include "kernels/cuda/planner/sm90_kernel_traits.h"
#include "kernels/cuda/runtime/cuda_api.h"
#include "kernels/cuda/sm90/kernel_params.h"
#include "kernels/cuda/sm90/launch.h"
#include "kernels/cuda/sm90/tensor_map.h"

namespace gemmd::cuda::sm90 {
namespace {

const void* GetKernel(MmaKind mma_kind, int mma_n) {
  if (mma_kind == MmaKind::kInt8) return GetInt8Kernel(mma_n);
  if (mma_kind == MmaKind::kF64) return GetF64Kernel(mma_n);
  return mma_kind == MmaKind::kBf16x3 ? GetBf16x3Kernel(mma_n)
                                      : GetFloatKernel(mma_n);
}

// A block's tile of one operand.
struct OperandTile {
  const DeviceOperand& operand;
  PackMode pack_mode;
  int mn_extent;
  int multicast_size;
  int stage_offset;
};

// An operand's tensor map parameters, and the division of its k-tiles into
// boxes.
struct BoxLayout {
  TensorMapParams map_params;
  TmaLoadParams load_params;
  int box_row_count;
};

BoxLayout MakeBoxLayout(const AccumulationOrder& accumulation_order,
                        const OperandTile& operand_tile) {
  const DeviceOperand& operand = operand_tile.operand;
  const auto tile_k = static_cast<int>(GetTileK(accumulation_order.dtype));
  TensorMapParams map_params = {
      .data = operand.data,
      .element_bytes =
          static_cast<int>(GetElementSize(accumulation_order.dtype)),
      .rounds_to_tf32 = GetMmaType(accumulation_order) == MmaType::kTF32,
      .col_count = accumulation_order.k,
      .row_count = operand.mn_extent,
      .batch_count = operand.batch_count,
      .row_stride_bytes = operand.stride_bytes,
      .batch_stride_bytes = operand.batch_stride_bytes};
  TmaLoadParams load_params = {.layout = operand.layout,
                               .is_resident = operand.is_resident,
                               .batch_step = operand.batch_count > 1 ? 1 : 0,
                               .k_tile_step = {tile_k, 0},
                               .box_step = {tile_k, 0},
                               .box_count = 1,
                               .stage_offset = operand_tile.stage_offset};
  int box_row_count = operand_tile.mn_extent;
  if (operand_tile.pack_mode == PackMode::kBf16x3) {
    map_params.element_bytes = 2;
    map_params.col_count = operand.stride_bytes / 2;
    load_params.k_tile_step.x *= kBf16TermCount;
    load_params.box_count = kBf16TermCount;
  } else if (operand.layout == Layout::kMNMajor) {
    std::swap(map_params.row_count, map_params.col_count);
    box_row_count = GetMNMajorBoxExtent(accumulation_order.dtype);
    load_params.box_count = CeilDiv(operand_tile.mn_extent, box_row_count);
    load_params.k_tile_step = {0, tile_k};
    if (load_params.box_count == 1) {
      load_params.box_step = load_params.k_tile_step;
    }
  }
  return {map_params, load_params, box_row_count};
}

absl::StatusOr<TmaLoadParams> MakeTmaLoadParams(
    const AccumulationOrder& accumulation_order,
    const OperandTile& operand_tile) {
  auto [map_params, load_params, box_row_count] =
      MakeBoxLayout(accumulation_order, operand_tile);
  const auto tile_k = static_cast<int>(GetTileK(accumulation_order.dtype));
  const int row_bytes = tile_k * map_params.element_bytes;
  load_params.box_bytes = box_row_count * row_bytes;
  load_params.is_multicast = operand_tile.multicast_size > 1;
  // Out-of-bounds rows are not loaded, and their accumulators are discarded.
  if (operand_tile.operand.layout == Layout::kKMajor) {
    box_row_count =
        std::min(box_row_count, RoundUp(operand_tile.operand.mn_extent,
                                        load_params.is_multicast ? 8 : 1));
  }
  load_params.multicast_row_count =
      GetMulticastRowCount(box_row_count, operand_tile.multicast_size);
  load_params.last_multicast_row =
      box_row_count - load_params.multicast_row_count;
  load_params.row_bytes = row_bytes;
  load_params.load_bytes = load_params.box_count * operand_tile.multicast_size *
                           load_params.multicast_row_count * row_bytes;
  GEMMD_ASSIGN_OR_RETURN(
      load_params.tensor_map,
      EncodeTensorMap(map_params, {load_params.multicast_row_count, tile_k}));
  return load_params;
}

// Split-K partial sums form a batch of split_count * batch_count matrices.
absl::StatusOr<CUtensorMap> EncodeOutputTensorMap(const PlannedGemm& gemm) {
  const Output& d = gemm.epilogue_params.epilogue.d;
  const auto element_bytes = static_cast<int>(GetElementSize(d.dtype));
  const BlockSwizzle& swizzle = gemm.swizzle;
  Extent box = {kMmaM, kStoreBoxInnerBytes / element_bytes};
  if (gemm.config.operand_order == OperandOrder::kSwapAB) {
    std::swap(box.m, box.n);
  }
  return EncodeTensorMap(
      {.data = d.data,
       .element_bytes = element_bytes,
       .col_count = swizzle.split_count > 1 ? d.row_stride : swizzle.n,
       .row_count = swizzle.m,
       .batch_count = int64_t{swizzle.batch_count} * swizzle.split_count,
       .row_stride_bytes = d.row_stride * element_bytes,
       .batch_stride_bytes = swizzle.m * d.row_stride * element_bytes},
      box);
}

// Returns the number of SMs that clusters of `cluster_size` blocks can occupy
// concurrently.
absl::StatusOr<int> CountClusterSms(int cluster_size, int smem_bytes) {
  cudaLaunchAttribute cluster = {.id = cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {static_cast<unsigned>(cluster_size), 1, 1};
  const cudaLaunchConfig_t launch_config = {
      .gridDim = static_cast<unsigned>(cluster_size),
      .blockDim = kWarpSize,
      .dynamicSmemBytes = static_cast<size_t>(smem_bytes),
      .attrs = &cluster,
      .numAttrs = 1};
  int cluster_count = 0;
  GEMMD_RETURN_IF_ERROR(CheckCudaError(
      cudaOccupancyMaxActiveClusters(
          &cluster_count, GetFloatKernel(kFloatMmaNs[0]), &launch_config),
      "query the cluster occupancy"));
  return cluster_size * cluster_count;
}

}  // namespace

absl::Status LoadKernels(DeviceSpec& device) {
  for (const MmaKind mma_kind :
       {MmaKind::kFloat, MmaKind::kInt8, MmaKind::kBf16x3, MmaKind::kF64}) {
    for (const int mma_n : GetSupportedMmaNs(mma_kind)) {
      GEMMD_RETURN_IF_ERROR(LoadKernel(GetKernel(mma_kind, mma_n),
                                       device.max_smem_bytes_per_block));
    }
  }
  for (int cluster_size = 2; cluster_size <= kMaxClusterSize; ++cluster_size) {
    GEMMD_ASSIGN_OR_RETURN(
        device.sm_count_by_cluster_size[cluster_size],
        CountClusterSms(cluster_size, device.max_smem_bytes_per_block));
  }
  return absl::OkStatus();
}

absl::Status LaunchGemm(const PlannedGemm& gemm, const DeviceSpec& device,
                        LaunchQueue& queue) {
  const AccumulationOrder& accumulation_order =
      gemm.descriptor.accumulation_order;
  const KernelConfig& config = gemm.config;
  const KernelTraits traits(gemm.descriptor, config);
  KernelParams params = {
      .epilogue_path = SelectEpiloguePath(gemm.descriptor, config),
      .mma_type = GetMmaType(accumulation_order),
      .operand_order = config.operand_order,
      .consumer_warp_count = traits.GetConsumerWarpCount(),
      .consumer_group_thread_count =
          traits.GetConsumerGroupWarpCount() * kWarpSize,
      .stage_count = config.stage_count,
      .k_tiles_per_stage = config.k_tiles_per_stage,
      .stage_bytes = traits.stage_bytes,
      .schedule =
          GetAccumulationSchedule(accumulation_order, KernelFamily::kSm90),
      .swizzle = gemm.swizzle,
      .epilogue_params = gemm.epilogue_params};
  GEMMD_ASSIGN_OR_RETURN(
      params.a,
      MakeTmaLoadParams(
          accumulation_order,
          {gemm.a, GetPackModeOfA(accumulation_order, KernelFamily::kSm90),
           config.tile.m, config.cluster.n, 0}));
  GEMMD_ASSIGN_OR_RETURN(
      params.b, MakeTmaLoadParams(
                    accumulation_order,
                    {gemm.b, PackMode::kCopy, config.tile.n, config.cluster.m,
                     config.k_tiles_per_stage * traits.a_bytes}));
  const StreamedOperand streamed_operand =
      SelectStreamedOperand(gemm.descriptor, config, device);
  params.a.is_read_once = streamed_operand == StreamedOperand::kA;
  params.b.is_read_once = streamed_operand == StreamedOperand::kB;
  if (params.epilogue_path == EpiloguePath::kTmaStore) {
    GEMMD_ASSIGN_OR_RETURN(params.d, EncodeOutputTensorMap(gemm));
  }

  const int64_t tile_count =
      int64_t{gemm.swizzle.GetClusterCount()} * config.cluster.area();
  const bool is_swapped = config.operand_order == OperandOrder::kSwapAB;
  return queue.LaunchKernel(
      {.kernel = GetKernel(traits.mma_kind, traits.mma_n),
       .block_count =
           std::min<int64_t>(tile_count, GetResidentBlockCount(config, device)),
       .thread_count = traits.GetThreadCount(),
       .smem_bytes = traits.GetSmemBytes(config.stage_count),
       .cluster_size = config.cluster.area(),
       .label = {KernelStage::kGemm, is_swapped ? "hopper_swapped" : "hopper",
                 accumulation_order.dtype}},
      params);
}

}  // namespace gemmd::cuda::sm90
