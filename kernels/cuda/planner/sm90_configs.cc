#include "kernels/cuda/planner/sm90_configs.h"

#include <algorithm>
#include <limits>

#include "kernels/cuda/planner/cost_model.h"
#include "kernels/cuda/planner/sm90_kernel_traits.h"

namespace gemmd::cuda::sm90 {
namespace {

constexpr Extent kClusterShapes[] = {{1, 1}, {2, 1}, {1, 2}, {3, 1}, {1, 3},
                                     {2, 2}, {4, 1}, {1, 4}, {8, 1}, {2, 4}};

// Tile extents of MMA operand A. An extent below 64 underuses the tensor cores
// to occupy more SMs, which is faster only if mma_n and min(m, n) are small.
constexpr int kMmaAExtents[] = {8, 16, 24, 32, 40, 48, 56, 64, 128};

bool IsClusterShapeUseful(Extent cluster, Extent tile,
                          const GemmDescriptor& descriptor) {
  // Multicast is slow for the 64-byte rows of a bf16x3 A.
  if (cluster.n > 1 &&
      GetMmaType(descriptor.accumulation_order) == MmaType::kF32) {
    return false;
  }
  // The blocks' row ranges may overlap by at most 25% in total.
  const auto can_multicast = [&](int mn_extent, Layout layout,
                                 int multicast_size) {
    const int row_count =
        layout == Layout::kMNMajor
            ? GetMNMajorBoxExtent(descriptor.accumulation_order.dtype)
            : mn_extent;
    return 4 * multicast_size *
               GetMulticastRowCount(row_count, multicast_size) <=
           5 * row_count;
  };
  return cluster.m <= CeilDiv(descriptor.m, tile.m) &&
         cluster.n <= CeilDiv(descriptor.n, tile.n) &&
         can_multicast(std::min(tile.m, descriptor.m), descriptor.a_layout,
                       cluster.n) &&
         can_multicast(std::min(tile.n, descriptor.n), descriptor.b_layout,
                       cluster.m);
}

// A stage must not span two promotion intervals.
bool IsKTilesPerStageValid(const GemmDescriptor& descriptor,
                           const KernelConfig& config) {
  if (config.k_tiles_per_stage == 1) return true;
  const KernelTraits traits(descriptor, config);
  const int k_tiles_per_interval =
      GetAccumulationSchedule(descriptor.accumulation_order,
                              KernelFamily::kSm90)
          .k_tiles_per_interval;
  const int k_tile_count =
      MakeBlockSwizzle(descriptor, config).k_tiles_per_split;
  const auto is_one_box = [&](int mn_extent, Layout layout) {
    return layout == Layout::kKMajor ||
           mn_extent <=
               GetMNMajorBoxExtent(descriptor.accumulation_order.dtype);
  };
  return SupportsMultipleKTilesPerStage(traits.mma_kind, traits.mma_n) &&
         config.k_tiles_per_stage / 2 < k_tile_count &&
         (k_tiles_per_interval >= k_tile_count ||
          k_tiles_per_interval % config.k_tiles_per_stage == 0) &&
         is_one_box(config.tile.m, descriptor.a_layout) &&
         is_one_box(config.tile.n, descriptor.b_layout);
}

// Appends `config` with a pipeline that uses all of an SM's shared memory and,
// if register usage allows, with one that leaves half to a second block or to
// the next kernel. Omits stage counts that were never the fastest in
// bench_plans.
void AppendPipelineConfigs(const GemmDescriptor& descriptor,
                           const DeviceSpec& device, KernelConfig config,
                           std::vector<KernelConfig>& configs) {
  const KernelTraits traits(descriptor, config);
  const BlockSwizzle swizzle = MakeBlockSwizzle(descriptor, config);
  const auto fit_stage_count = [&](int smem_bytes) {
    config.stage_count =
        std::min(kMaxStageCount,
                 (smem_bytes - traits.GetSmemBytes(0)) / traits.stage_bytes);
    return config.stage_count >= 3 ||
           (config.stage_count == 2 &&
            2 * config.k_tiles_per_stage >= swizzle.k_tiles_per_split);
  };
  if (traits.FitsHalfSm() && fit_stage_count(GetHalfSmSmemBytes(device))) {
    const bool has_one_wave =
        GetTileCount(swizzle) <= GetResidentBlockCount(config, device);
    const bool buffers_half_of_k =
        2 * config.stage_count * config.k_tiles_per_stage >=
        swizzle.k_tiles_per_split;
    if (has_one_wave && buffers_half_of_k) configs.push_back(config);
    if (!has_one_wave) {
      configs.push_back(config);
      configs.back().blocks_per_sm = 2;
    }
  }
  if (fit_stage_count(device.max_smem_bytes_per_block)) {
    configs.push_back(config);
  }
}

// Returns the tile shapes for `operand_order`, up to the first that covers the
// problem in each dimension.
std::vector<Extent> ListTileShapes(const GemmDescriptor& descriptor,
                                   OperandOrder operand_order,
                                   int accumulator_set_count) {
  const MmaKind mma_kind =
      GetMmaKind(GetMmaType(descriptor.accumulation_order));
  const bool is_swapped = operand_order == OperandOrder::kSwapAB;
  const int problem_mma_m = is_swapped ? descriptor.n : descriptor.m;
  const int problem_mma_n = is_swapped ? descriptor.m : descriptor.n;
  const Layout mma_a_layout =
      is_swapped ? descriptor.b_layout : descriptor.a_layout;
  std::vector<Extent> tiles;
  for (const int mma_n : GetSupportedMmaNs(mma_kind)) {
    const bool is_narrow = mma_n <= kMaxNarrowMmaN;
    if (GetAccumulatorSetCount(mma_kind, mma_n) < accumulator_set_count) break;
    // Swapping a wide tile helps only by reducing the padding of a small m.
    if (is_swapped && !is_narrow && descriptor.m > 1024 &&
        mma_kind != MmaKind::kBf16x3) {
      break;
    }
    for (const int mma_a_extent : kMmaAExtents) {
      if (mma_a_extent < kWgmmaM &&
          (!is_narrow || std::min(descriptor.m, descriptor.n) > 128 ||
           (mma_a_layout == Layout::kMNMajor &&
            mma_a_extent %
                    GetMNMajorBoxExtent(descriptor.accumulation_order.dtype) !=
                0))) {
        continue;
      }
      tiles.push_back(is_swapped ? Extent{mma_n, mma_a_extent}
                                 : Extent{mma_a_extent, mma_n});
      if (mma_a_extent >= problem_mma_m) break;
    }
    if (mma_n >= problem_mma_n) break;
  }
  return tiles;
}

// Returns configurations in which only the tile shape, operand order and split
// count are set. Prunes extreme tile counts, to bound the planning time.
std::vector<KernelConfig> ListTilings(const GemmDescriptor& descriptor,
                                      const DeviceSpec& device,
                                      SplitKConfig split_k_config) {
  std::vector<KernelConfig> tilings;
  double min_tile_count = std::numeric_limits<double>::infinity();
  double max_tile_count = 0;
  const auto count_tiles = [&](const KernelConfig& config) {
    return GetTileCount(MakeBlockSwizzle(descriptor, config));
  };
  for (const auto operand_order :
       {OperandOrder::kDefault, OperandOrder::kSwapAB}) {
    // Only MMA operand A can be split in registers, so it must be the GEMM's B.
    if (operand_order == OperandOrder::kDefault &&
        GetMmaType(descriptor.accumulation_order) == MmaType::kF32) {
      continue;
    }
    for (const Extent tile : ListTileShapes(
             descriptor, operand_order, split_k_config.accumulator_set_count)) {
      tilings.push_back({.tile = tile,
                         .operand_order = operand_order,
                         .split_count = split_k_config.split_count});
      min_tile_count = std::min(min_tile_count, count_tiles(tilings.back()));
      max_tile_count = std::max(max_tile_count, count_tiles(tilings.back()));
    }
  }
  std::erase_if(tilings, [&](const KernelConfig& config) {
    return count_tiles(config) >
               std::max(4.0 * device.sm_count, 3 * min_tile_count) ||
           count_tiles(config) <
               std::min(device.sm_count / 6.0, max_tile_count / 4);
  });
  return tilings;
}

}  // namespace

void AppendKernelConfigs(const GemmDescriptor& descriptor,
                         const DeviceSpec& device, SplitKConfig split_k_config,
                         std::vector<KernelConfig>& configs) {
  for (KernelConfig config : ListTilings(descriptor, device, split_k_config)) {
    // Larger clusters leave some SMs idle, which is too costly over many waves.
    const bool has_many_waves = GetTileCount(MakeBlockSwizzle(
                                    descriptor, config)) > 2 * device.sm_count;
    for (const Extent cluster : kClusterShapes) {
      if (has_many_waves && cluster.area() > 2) continue;
      config.cluster = cluster;
      if (!IsClusterShapeUseful(cluster, config.tile, descriptor) ||
          GetResidentBlockCount(config, device) == 0) {
        continue;
      }
      for (const int k_tiles_per_stage : {1, 2, 4, 8, 16}) {
        config.k_tiles_per_stage = k_tiles_per_stage;
        if (IsKTilesPerStageValid(descriptor, config)) {
          AppendPipelineConfigs(descriptor, device, config, configs);
        }
      }
    }
  }
}

}  // namespace gemmd::cuda::sm90
