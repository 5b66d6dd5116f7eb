#include "kernels/cuda/planner/kernel_config.h"

#include <algorithm>
#include <limits>

#include "kernels/cuda/planner/cost_model.h"
#include "kernels/cuda/planner/sm80_kernel_traits.h"
#include "kernels/cuda/planner/sm90_configs.h"
#include "kernels/cuda/primitives/mma_type.h"

namespace gemmd::cuda {
namespace {

// The tiles of one wave span about this many rows and columns of D.
constexpr int kSwizzleGroupRowCount = 2048;

constexpr int kMaxAlwaysSplitRowCount = 8;

// Returns the number of accumulator sets required by AccumulateInOrder().
int GetRequiredAccumulatorSetCount(const AccumulationOrder& accumulation_order,
                                   KernelFamily family, int split_count) {
  // Integer addition is associative.
  if (accumulation_order.dtype == DType::kI8) return 1;
  const bool adds_intervals =
      GetAccumulationSchedule(accumulation_order, family)
          .intervals_per_partition > 1;
  const bool adds_partitions = split_count < accumulation_order.partition_count;
  return 1 + (adds_intervals ? 1 : 0) + (adds_partitions ? 1 : 0);
}

bool PartialsFitWorkspace(const GemmDescriptor& descriptor) {
  const AccumulationOrder& accumulation_order = descriptor.accumulation_order;
  return int64_t{descriptor.m} * descriptor.batch_count *
             GetPartialRowStride(descriptor.n) <=
         descriptor.free_workspace_bytes /
             GetElementSize(GetAccumulatorType(accumulation_order.dtype)) /
             accumulation_order.partition_count;
}

void AppendSm80KernelConfigs(const GemmDescriptor& descriptor,
                             const DeviceSpec& device,
                             SplitKConfig split_k_config,
                             std::vector<KernelConfig>& configs) {
  for (const sm80::KernelTraits& traits : sm80::kKernelTraits) {
    if (traits.GetAccumulatorSetCount(
            GetAccumulatorType(descriptor.accumulation_order.dtype)) <
            split_k_config.accumulator_set_count ||
        traits.GetSmemBytes() > device.max_smem_bytes_per_block) {
      continue;
    }
    configs.push_back({.tile = traits.tile,
                       .split_count = split_k_config.split_count,
                       .stage_count = traits.stage_count,
                       .blocks_per_sm = traits.GetThreadCount() > 128
                                            ? 1
                                            : device.max_smem_bytes_per_block /
                                                  traits.GetSmemBytes()});
  }
}

}  // namespace

KernelFamily SelectKernelFamily(const AccumulationOrder& accumulation_order,
                                const DeviceSpec& device) {
  if (accumulation_order.uses_simt_kernel &&
      GetMmaType(accumulation_order) == MmaType::kF32) {
    return KernelFamily::kSimt;
  }
  return device.uses_sm90_kernel ? KernelFamily::kSm90 : KernelFamily::kSm80;
}

AccumulationSchedule GetAccumulationSchedule(
    const AccumulationOrder& accumulation_order, KernelFamily family) {
  const int64_t tile_k = GetTileK(accumulation_order.dtype);
  const int64_t promotion_interval_k =
      GetPackModeOfA(accumulation_order, family) == PackMode::kBf16x3
          ? tile_k
          : accumulation_order.promotion_interval_k;
  return {
      .k_tiles_per_interval = static_cast<int>(promotion_interval_k / tile_k),
      .intervals_per_partition = static_cast<int>(
          accumulation_order.partition_k / promotion_interval_k)};
}

PackMode GetPackModeOfA(const AccumulationOrder& accumulation_order,
                        KernelFamily family) {
  return family == KernelFamily::kSm90 &&
                 GetMmaType(accumulation_order) == MmaType::kF32
             ? PackMode::kBf16x3
             : PackMode::kCopy;
}

BlockSwizzle MakeBlockSwizzle(const GemmDescriptor& descriptor,
                              const KernelConfig& config) {
  const int64_t tile_k = GetTileK(descriptor.accumulation_order.dtype);
  const auto k_tile_count =
      static_cast<int>(CeilDiv(descriptor.accumulation_order.k, tile_k));
  const int rows_per_cluster = config.tile.m * config.cluster.m;
  const int row_block_count = CeilDiv(descriptor.m, rows_per_cluster);
  const int swizzle_group_count = CeilDiv(
      row_block_count, CeilDiv(kSwizzleGroupRowCount, rows_per_cluster));
  return {.tile = config.tile,
          .cluster = config.cluster,
          .m = descriptor.m,
          .n = descriptor.n,
          .batch_count = descriptor.batch_count,
          .row_block_count = row_block_count,
          .col_block_count =
              CeilDiv(descriptor.n, config.tile.n * config.cluster.n),
          .swizzle_size = CeilDiv(row_block_count, swizzle_group_count),
          .split_count = config.split_count,
          .k_tiles_per_split =
              config.split_count == 1
                  ? k_tile_count
                  : static_cast<int>(descriptor.accumulation_order.partition_k /
                                     tile_k),
          .k_tile_count = k_tile_count};
}

int GetResidentBlockCount(const KernelConfig& config,
                          const DeviceSpec& device) {
  const int cluster_size = config.cluster.area();
  const int sm_count = cluster_size == 1
                           ? device.sm_count
                           : device.sm_count_by_cluster_size[cluster_size];
  return sm_count * config.blocks_per_sm;
}

StreamedOperand SelectStreamedOperand(const GemmDescriptor& descriptor,
                                      const KernelConfig& config,
                                      const DeviceSpec& device) {
  const BlockSwizzle swizzle = MakeBlockSwizzle(descriptor, config);
  if (!IsAReadFromDram(descriptor)) {
    return swizzle.row_block_count == swizzle.swizzle_size
               ? StreamedOperand::kB
               : StreamedOperand::kNone;
  }
  const int clusters_per_wave =
      GetResidentBlockCount(config, device) / config.cluster.area();
  return swizzle.col_block_count <= clusters_per_wave / swizzle.swizzle_size
             ? StreamedOperand::kA
             : StreamedOperand::kNone;
}

std::vector<KernelConfig> ListKernelConfigs(const GemmDescriptor& descriptor,
                                            const DeviceSpec& device) {
  const KernelFamily family =
      SelectKernelFamily(descriptor.accumulation_order, device);
  std::vector<KernelConfig> configs;
  const auto append_configs = [&](int split_count) {
    const SplitKConfig split_k_config = {
        split_count, GetRequiredAccumulatorSetCount(
                         descriptor.accumulation_order, family, split_count)};
    if (family == KernelFamily::kSm90) {
      sm90::AppendKernelConfigs(descriptor, device, split_k_config, configs);
    } else {
      AppendSm80KernelConfigs(descriptor, device, split_k_config, configs);
    }
  };
  // For very few rows, split-K is used whenever the accumulation order allows
  // it.
  const bool can_split = descriptor.accumulation_order.partition_count > 1 &&
                         PartialsFitWorkspace(descriptor);
  if (!can_split || int64_t{descriptor.m} * descriptor.batch_count >
                        kMaxAlwaysSplitRowCount) {
    append_configs(1);
  }
  if (can_split) append_configs(descriptor.accumulation_order.partition_count);
  return configs;
}

KernelConfig SelectKernelConfig(const GemmDescriptor& descriptor,
                                const DeviceSpec& device) {
  KernelConfig best_config;
  double best_cycles = std::numeric_limits<double>::infinity();
  for (const KernelConfig& config : ListKernelConfigs(descriptor, device)) {
    const double cycles = EstimateCycles(descriptor, config, device);
    if (cycles < best_cycles) {
      best_config = config;
      best_cycles = cycles;
    }
  }
  return best_config;
}

}  // namespace gemmd::cuda
