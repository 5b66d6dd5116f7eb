// The analytical cost model that estimates a kernel configuration's run time.

#ifndef GEMMD_KERNELS_CUDA_PLANNER_COST_MODEL_H_
#define GEMMD_KERNELS_CUDA_PLANNER_COST_MODEL_H_

#include "kernels/cuda/planner/kernel_config.h"

namespace gemmd::cuda {

// fit_rates fits all coefficients jointly, so that the estimates rank the
// configurations as bench_plans measured them on an H100. No coefficient is an
// independent measurement.
struct CostCoefficients {
  double single_warpgroup_overhead_cycles = 9.54;  // Per wgmma.
  double dual_warpgroup_overhead_cycles = 1.21;    // Per wgmma.
  // Splitting one f32 k-tile: latency for the warp, and issue time that
  // other warps lose.
  double bf16x3_latency_cycles = 452;
  double bf16x3_issue_cycles = 91.9;
  double f64_load_latency_cycles = 237;  // Operand loads of one f64 k-tile.
  double f64_issue_cycles = 17;
  double f64_cycles_per_vector = 1.45;  // Per K vector that a warp loads.
  double stage_wait_cycles = 133;  // A narrow tile's wait for its last wgmma.
  double producer_cycles = 243;    // Issuing the loads of one stage.
  double promotion_cycles = 62.4;
  double promotion_cycles_per_n = 0.212;
  double sm_bytes_per_cycle = 79.9;
  double sm_miss_bytes_per_cycle = 32.5;
  double l2_hit_bytes_per_cycle = 3000;
  double l2_miss_bytes_per_cycle = 7010;
  // Traffic that is hidden by other work still consumes power.
  double l2_penalty_bytes_per_cycle = 48900;
  // Adjacent SMs whose loads of one cache line are coalesced.
  double coalescing_sm_count = 6.65;
  double dram_bytes_per_cycle = 1970;
  double short_burst_penalty = 0.122;  // Of DRAM, at one k-tile per stage.
  double load_latency_cycles = 778;
  double contention_cycles = 41.8;  // Per cluster that waits for a cache line.
  double epilogue_base_cycles = 840;
  double tma_store_cycles_per_n = 9.82;
  double swapped_tma_store_cycles_per_n = 13.2;
  double generic_epilogue_cycles_per_n = 24.8;
  // The first k-tile waits for its entire stage.
  double first_stage_bytes_per_cycle = 3920;
  // The fractions of the last stage and of the last epilogue that follow the
  // last load.
  double last_stage_fraction = 0.396;
  double last_epilogue_fraction = 0.721;
  double partial_wave_gain = 0.572;  // For a last wave with one block per SM.
  double late_start_cycles = 1820;  // Without overlap with the previous kernel.
  // The fraction of the pipeline that a block fills while the previous kernel
  // runs.
  double early_fill_fraction = 0.637;
  double warpgroup_start_cycles = 5.39;  // Per consumer warpgroup.
  double cluster_start_cycles = 477;     // Per doubling of the cluster size.
  double reduction_base_cycles = 3040;
  double reduction_bytes_per_cycle = 2940;
};

// Returns a double, because a candidate's tile count can overflow an int.
inline double GetTileCount(const BlockSwizzle& swizzle) {
  return 1.0 * swizzle.split_count * swizzle.batch_count *
         swizzle.row_block_count * swizzle.col_block_count *
         swizzle.cluster.area();
}

// Estimates are meaningful only relative to others for the same `descriptor`.
double EstimateCycles(const GemmDescriptor& descriptor,
                      const KernelConfig& config, const DeviceSpec& device,
                      const CostCoefficients& coefficients = {});

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_PLANNER_COST_MODEL_H_
