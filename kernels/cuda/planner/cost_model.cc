#include "kernels/cuda/planner/cost_model.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "kernels/cuda/planner/sm90_kernel_traits.h"

namespace gemmd::cuda {
namespace {

// Returns the total duration of imperfectly overlapping activities: the p-norm
// of `durations` with p = 2^kLog2Order.
template <int kLog2Order>
double CombineOverlappedCycles(std::initializer_list<double> durations) {
  double sum = 0;
  for (double duration : durations) {
    for (int i = 0; i < kLog2Order; ++i) duration *= duration;
    sum += duration;
  }
  for (int i = 0; i < kLog2Order; ++i) sum = std::sqrt(sum);
  return sum;
}

// The costs of one thread block: per k-tile, except for `epilogue_cycles`.
struct BlockCost {
  double tensor_cycles;   // Occupancy of the SM's tensor cores.
  double latency_cycles;  // Latency for a warp without other stalls.
  double a_bytes;
  double b_bytes;
  double epilogue_cycles;
  int warpgroup_count = 1;
  bool uses_half_sm;
};

class CostEstimator {
 public:
  CostEstimator(const GemmDescriptor& descriptor, const KernelConfig& config,
                const DeviceSpec& device, const CostCoefficients& coefficients)
      : descriptor_(descriptor),
        config_(config),
        device_(device),
        coefficients_(coefficients),
        swizzle_(MakeBlockSwizzle(descriptor, config)),
        block_(device.uses_sm90_kernel ? GetSm90BlockCost()
                                       : GetSm80BlockCost()) {
    const double tile_count = GetTileCount(swizzle_);
    const int sm_count =
        GetResidentBlockCount(config, device) / config.blocks_per_sm;
    blocks_per_sm_ = std::min<double>(config.blocks_per_sm,
                                      std::ceil(tile_count / sm_count));
    blocks_per_wave_ = std::min(tile_count, sm_count * blocks_per_sm_);
    wave_count_ = std::ceil(tile_count / blocks_per_wave_);
    wave_count_ -=
        coefficients.partial_wave_gain *
        (wave_count_ - std::ceil(tile_count / sm_count) / blocks_per_sm_);
    early_start_fraction_ =
        block_.uses_half_sm && blocks_per_sm_ == 1
            ? 1
            : std::min(1.0, sm_count * blocks_per_sm_ / blocks_per_wave_ - 1);
  }

  double EstimateTotalCycles() const {
    const double mainloop_cycles =
        wave_count_ * swizzle_.k_tiles_per_split * EstimateKTileCycles();
    const double dram_cycles = EstimateDramCycles();
    const double last_stage_cycles =
        coefficients_.last_stage_fraction * GetKTilesPerStage() *
        block_.latency_cycles *
        std::pow(dram_cycles /
                     CombineOverlappedCycles<2>({dram_cycles, mainloop_cycles}),
                 4);
    return CombineOverlappedCycles<2>(
        {EstimatePrologueCycles() + mainloop_cycles + last_stage_cycles +
             wave_count_ * block_.epilogue_cycles + EstimateReductionCycles(),
         dram_cycles +
             coefficients_.last_epilogue_fraction * block_.epilogue_cycles});
  }

 private:
  BlockCost GetSm90BlockCost() const {
    const sm90::KernelTraits traits(descriptor_, config_);
    const int k_tile_count = swizzle_.k_tiles_per_split;
    const double mma_n = traits.mma_n;
    double tensor_cycles =
        2 * mma_n + 4 * coefficients_.dual_warpgroup_overhead_cycles;
    double latency_cycles =
        2 * mma_n + 4 * coefficients_.single_warpgroup_overhead_cycles;
    const int k_tiles_per_interval =
        GetAccumulationSchedule(descriptor_.accumulation_order,
                                KernelFamily::kSm90)
            .k_tiles_per_interval;
    if (traits.mma_kind == sm90::MmaKind::kBf16x3) {
      tensor_cycles = 6 * mma_n + coefficients_.bf16x3_issue_cycles;
      latency_cycles = 6 * mma_n + coefficients_.bf16x3_latency_cycles;
    } else if (traits.mma_kind == sm90::MmaKind::kF64) {
      const int mma_count_m = sm90::GetMmaCountM(traits.mma_kind, traits.mma_n);
      const double vector_count = sm90::kWarpsPerWarpgroup *
                                  (mma_count_m * kMmaM + mma_n / mma_count_m);
      tensor_cycles = CombineOverlappedCycles<2>(
          {8 * mma_n + coefficients_.f64_issue_cycles,
           vector_count * coefficients_.f64_cycles_per_vector});
      latency_cycles = 8 * mma_n + coefficients_.f64_load_latency_cycles;
    } else if (k_tiles_per_interval < k_tile_count) {
      latency_cycles += (coefficients_.promotion_cycles +
                         coefficients_.promotion_cycles_per_n * mma_n) /
                        k_tiles_per_interval;
    }
    if (traits.mma_kind != sm90::MmaKind::kBf16x3 &&
        sm90::ReleasesStageImmediately(traits.mma_n,
                                       config_.k_tiles_per_stage)) {
      latency_cycles += coefficients_.stage_wait_cycles *
                        CeilDiv(k_tile_count, config_.k_tiles_per_stage) /
                        k_tile_count;
    }
    const int warpgroup_count =
        traits.GetConsumerWarpCount() / sm90::kWarpsPerWarpgroup;
    const double epilogue_cycles_per_n =
        sm90::SelectEpiloguePath(descriptor_, config_) ==
                sm90::EpiloguePath::kGeneric
            ? coefficients_.generic_epilogue_cycles_per_n
        : config_.operand_order == OperandOrder::kSwapAB
            ? coefficients_.swapped_tma_store_cycles_per_n
            : coefficients_.tma_store_cycles_per_n;
    // Out-of-bounds rows of a K-major operand are not loaded.
    const auto get_loaded_bytes = [](int bytes, int tile_extent, int mn_extent,
                                     Layout layout) {
      return layout == Layout::kKMajor
                 ? 1.0 * bytes * std::min(tile_extent, mn_extent) / tile_extent
                 : bytes;
    };
    return {.tensor_cycles = tensor_cycles * warpgroup_count,
            .latency_cycles = latency_cycles,
            .a_bytes = get_loaded_bytes(traits.a_bytes, config_.tile.m,
                                        descriptor_.m, descriptor_.a_layout),
            .b_bytes = get_loaded_bytes(traits.b_bytes, config_.tile.n,
                                        descriptor_.n, descriptor_.b_layout),
            .epilogue_cycles = coefficients_.epilogue_base_cycles +
                               warpgroup_count * mma_n * epilogue_cycles_per_n,
            .warpgroup_count = warpgroup_count,
            .uses_half_sm = traits.GetSmemBytes(config_.stage_count) <=
                            sm90::GetHalfSmSmemBytes(device_)};
  }

  BlockCost GetSm80BlockCost() const {
    // The MMA time of a k-tile plus the time to read its operands from shared
    // memory. These constants are estimates and are not fitted.
    constexpr double kBarrierCycles = 500;
    const MmaType mma_type = GetMmaType(descriptor_.accumulation_order);
    const bool has_low_throughput =
        mma_type == MmaType::kF32 || mma_type == MmaType::kF64;
    const Extent tile = config_.tile;
    const double tensor_cycles =
        tile.area() / (has_low_throughput ? 5.0 : 24.0) +
        1.5 * (tile.m + tile.n);
    return {.tensor_cycles = tensor_cycles,
            .latency_cycles = tensor_cycles + kBarrierCycles,
            .a_bytes = 1.0 * tile.m * kKTileBytes,
            .b_bytes = 1.0 * tile.n * kKTileBytes,
            .epilogue_cycles =
                coefficients_.epilogue_base_cycles +
                2 * tile.n * coefficients_.generic_epilogue_cycles_per_n};
  }

  int GetKTilesPerStage() const {
    return std::min(config_.k_tiles_per_stage, swizzle_.k_tiles_per_split);
  }

  // The extent of one wave, in tiles.
  double GetWaveRowCount() const {
    return std::min<double>(swizzle_.swizzle_size * config_.cluster.m,
                            blocks_per_wave_);
  }
  double GetWaveColCount() const {
    return std::min<double>(swizzle_.col_block_count * config_.cluster.n,
                            blocks_per_wave_ / GetWaveRowCount());
  }

  // Returns the fraction of a wave's loads of one operand that reach L2.
  // `reader_count` blocks load each of its tiles, `multicast_size` of them in
  // one cluster.
  double EstimateL2RequestFraction(double reader_count,
                                   int multicast_size) const {
    // Multicast loads are not coalesced with other loads.
    if (multicast_size > 1) return 1.0 / multicast_size;
    const double tile_count =
        blocks_per_wave_ / reader_count / coefficients_.coalescing_sm_count;
    return tile_count * -std::expm1(-1 / tile_count);
  }

  double EstimateL2Cycles() const {
    const double a = block_.a_bytes * EstimateL2RequestFraction(
                                          GetWaveColCount(), config_.cluster.n);
    const double b = block_.b_bytes * EstimateL2RequestFraction(
                                          GetWaveRowCount(), config_.cluster.m);
    return blocks_per_wave_ * ((IsAReadFromDram(descriptor_) ? b : a) /
                                   coefficients_.l2_hit_bytes_per_cycle +
                               (IsAReadFromDram(descriptor_) ? a : b) /
                                   coefficients_.l2_miss_bytes_per_cycle);
  }

  // Clusters that multicast the same cache line serialize on its miss.
  double EstimateContentionCycles() const {
    const int multicast_size =
        IsAReadFromDram(descriptor_) ? config_.cluster.n : config_.cluster.m;
    const double cluster_count = IsAReadFromDram(descriptor_)
                                     ? GetWaveColCount() / multicast_size
                                     : GetWaveRowCount() / multicast_size;
    return multicast_size == 1 ? 0
                               : std::max(cluster_count - 2, 0.0) *
                                     coefficients_.contention_cycles;
  }

  double EstimateDramCycles() const {
    const double mn_extent = 1.0 * descriptor_.m + descriptor_.n;
    return mn_extent * descriptor_.batch_count * swizzle_.k_tile_count *
           kKTileBytes / coefficients_.dram_bytes_per_cycle *
           (1 + coefficients_.short_burst_penalty / config_.k_tiles_per_stage);
  }

  double EstimateKTileCycles() const {
    const int k_tiles_per_stage = config_.k_tiles_per_stage;
    // The fraction of a block's k-tiles that the initial pipeline fill loads.
    const double prologue_fraction =
        std::min(1.0, config_.stage_count * k_tiles_per_stage /
                          (wave_count_ * swizzle_.k_tiles_per_split));
    const double load_latency_cycles =
        (1 - prologue_fraction) *
        (coefficients_.load_latency_cycles + EstimateContentionCycles()) /
        ((config_.stage_count - 1) * k_tiles_per_stage);
    const double dram_operand_bytes =
        (IsAReadFromDram(descriptor_) ? block_.a_bytes / config_.cluster.n
                                      : block_.b_bytes / config_.cluster.m) *
        (1 - early_start_fraction_ * prologue_fraction *
                 coefficients_.early_fill_fraction);
    const double traffic_bytes =
        blocks_per_wave_ * (block_.a_bytes / config_.cluster.n +
                            block_.b_bytes / config_.cluster.m);
    return traffic_bytes / coefficients_.l2_penalty_bytes_per_cycle +
           CombineOverlappedCycles<3>(
               {blocks_per_sm_ * block_.tensor_cycles, block_.latency_cycles,
                EstimateL2Cycles(), load_latency_cycles,
                coefficients_.producer_cycles / k_tiles_per_stage,
                blocks_per_sm_ * dram_operand_bytes /
                    coefficients_.sm_miss_bytes_per_cycle,
                blocks_per_sm_ * (block_.a_bytes + block_.b_bytes) /
                    coefficients_.sm_bytes_per_cycle});
  }

  double EstimatePrologueCycles() const {
    const double late_start_fraction = 1 - early_start_fraction_;
    return GetKTilesPerStage() *
               (block_.a_bytes + late_start_fraction * block_.b_bytes) /
               coefficients_.first_stage_bytes_per_cycle +
           late_start_fraction * coefficients_.late_start_cycles +
           blocks_per_wave_ * block_.warpgroup_count *
               coefficients_.warpgroup_start_cycles +
           std::log2(config_.cluster.area()) *
               coefficients_.cluster_start_cycles;
  }

  double EstimateReductionCycles() const {
    if (config_.split_count == 1) return 0;
    const double partial_count = 1.0 * config_.split_count *
                                 descriptor_.batch_count * descriptor_.m *
                                 descriptor_.n;
    return coefficients_.reduction_base_cycles +
           4 * partial_count / coefficients_.reduction_bytes_per_cycle;
  }

  const GemmDescriptor& descriptor_;
  const KernelConfig& config_;
  const DeviceSpec& device_;
  const CostCoefficients& coefficients_;
  BlockSwizzle swizzle_;
  BlockCost block_;
  double blocks_per_sm_;
  double blocks_per_wave_;
  double wave_count_;
  // The fraction of blocks that start while the previous kernel runs.
  double early_start_fraction_;
};

}  // namespace

double EstimateCycles(const GemmDescriptor& descriptor,
                      const KernelConfig& config, const DeviceSpec& device,
                      const CostCoefficients& coefficients) {
  return CostEstimator(descriptor, config, device, coefficients)
      .EstimateTotalCycles();
}

}  // namespace gemmd::cuda
