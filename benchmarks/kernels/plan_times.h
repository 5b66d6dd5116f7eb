// The CSV format that bench_plans writes and fit_rates reads.

#ifndef GEMMD_BENCHMARKS_KERNELS_PLAN_TIMES_H_
#define GEMMD_BENCHMARKS_KERNELS_PLAN_TIMES_H_

#include "kernels/cuda/planner/kernel_config.h"

namespace gemmd::bench {

struct ConfigTiming {
  cuda::GemmDescriptor descriptor;
  cuda::KernelConfig config;
  cuda::DeviceSpec device;
  double microseconds = 0;
};

// Calls `visit(name, field)` for each column.
void VisitColumns(ConfigTiming& timing, auto visit) {
  AccumulationOrder& accumulation_order = timing.descriptor.accumulation_order;
  cuda::KernelConfig& config = timing.config;
  visit("dtype", accumulation_order.dtype);
  visit("precision", accumulation_order.precision);
  visit("m", timing.descriptor.m);
  visit("n", timing.descriptor.n);
  visit("k", accumulation_order.k);
  visit("matrices", timing.descriptor.batch_count);
  visit("a_layout", timing.descriptor.a_layout);
  visit("b_layout", timing.descriptor.b_layout);
  visit("simple_output", timing.descriptor.supports_fast_epilogue);
  visit("partitions", accumulation_order.partition_count);
  visit("partition_k", accumulation_order.partition_k);
  visit("chain_k", accumulation_order.promotion_interval_k);
  visit("tile_rows", config.tile.m);
  visit("tile_cols", config.tile.n);
  visit("cluster_rows", config.cluster.m);
  visit("cluster_cols", config.cluster.n);
  visit("swapped", config.operand_order);
  visit("splits", config.split_count);
  visit("stages", config.stage_count);
  visit("stage_slices", config.k_tiles_per_stage);
  visit("blocks_per_sm", config.blocks_per_sm);
  visit("hopper", timing.device.uses_sm90_kernel);
  visit("sms", timing.device.sm_count);
  visit("clustered_sms",
        timing.device.sm_count_by_cluster_size.at(config.cluster.area()));
  visit("shared_bytes", timing.device.max_smem_bytes_per_block);
  visit("us", timing.microseconds);
}

}  // namespace gemmd::bench

#endif  // GEMMD_BENCHMARKS_KERNELS_PLAN_TIMES_H_
