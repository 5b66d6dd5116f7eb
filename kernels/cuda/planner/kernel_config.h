// Selects the launch configuration of a GEMM. A configuration may depend on m:
// it sets the tile shape and assigns the partitions of the AccumulationOrder to
// blocks, but never changes a partition's bounds.

#ifndef GEMMD_KERNELS_CUDA_PLANNER_KERNEL_CONFIG_H_
#define GEMMD_KERNELS_CUDA_PLANNER_KERNEL_CONFIG_H_

#include <array>
#include <cstdint>
#include <vector>

#include "common/base/integer_math.h"
#include "kernels/accumulation_order.h"
#include "kernels/cuda/planner/pack_layout.h"
#include "kernels/cuda/primitives/block_swizzle.h"
#include "kernels/cuda/primitives/warp_tile.h"
#include "kernels/problem.h"

namespace gemmd::cuda {

enum class KernelFamily : uint8_t { kSm90, kSm80, kSimt };

inline constexpr int kMaxClusterSize = 8;

struct DeviceSpec {
  bool uses_sm90_kernel = false;
  int sm_count = 0;
  int max_smem_bytes_per_block = 0;
  // The number of SMs that clusters can occupy concurrently, indexed by cluster
  // size from 2.
  std::array<int, kMaxClusterSize + 1> sm_count_by_cluster_size = {};
};

// The kernel families round differently, so for batch invariance the result
// depends only on these arguments. kSimt has no KernelConfig.
KernelFamily SelectKernelFamily(const AccumulationOrder& accumulation_order,
                                const DeviceSpec& device);

// An AccumulationOrder in units of k-tiles and promotion intervals.
struct AccumulationSchedule {
  int k_tiles_per_interval;
  int intervals_per_partition;
};

AccumulationSchedule GetAccumulationSchedule(
    const AccumulationOrder& accumulation_order, KernelFamily family);

PackMode GetPackModeOfA(const AccumulationOrder& accumulation_order,
                        KernelFamily family);

// The properties of a GEMM that determine its KernelConfig. No extent is zero.
struct GemmDescriptor {
  AccumulationOrder accumulation_order;
  int m = 0;  // Per matrix. For a grouped GEMM, the mean rounded up.
  int n = 0;
  int batch_count = 1;
  Layout a_layout = Layout::kKMajor;  // After packing.
  Layout b_layout = Layout::kKMajor;
  bool is_grouped = false;
  // True if the epilogue is at most a uniform scale and (except for int8) a
  // bias, and either D is aligned or the top-k filter has thresholds.
  bool supports_fast_epilogue = true;
  bool has_top_k = false;
  int64_t free_workspace_bytes = 0;  // Available for split-K partial sums.

  auto operator<=>(const GemmDescriptor&) const = default;
};

// The larger operand is read from DRAM, and the smaller mostly from L2.
inline bool IsAReadFromDram(const GemmDescriptor& descriptor) {
  return descriptor.m > descriptor.n;
}

struct KernelConfig {
  Extent tile;
  Extent cluster;
  OperandOrder operand_order = OperandOrder::kDefault;
  // 1: each block accumulates all partitions serially. Otherwise the partition
  // count: partitions run in parallel, and a reduction kernel follows.
  int split_count = 1;
  int stage_count = 0;
  int k_tiles_per_stage = 1;
  int blocks_per_sm = 1;

  bool operator==(const KernelConfig&) const = default;
};

// A split count, and the number of accumulator sets that it requires.
struct SplitKConfig {
  int split_count;
  int accumulator_set_count;
};

// Returns the row stride of the split-K partial sums, in elements.
constexpr int GetPartialRowStride(int n) { return RoundUp(n, 8); }

// Returns the block-to-tile mapping of a strided batched GEMM.
BlockSwizzle MakeBlockSwizzle(const GemmDescriptor& descriptor,
                              const KernelConfig& config);

// Returns the number of blocks of `config` that can be resident concurrently.
int GetResidentBlockCount(const KernelConfig& config, const DeviceSpec& device);

enum class StreamedOperand : uint8_t { kNone, kA, kB };

// Returns the operand to load with the evict-first policy: the larger one, if
// each part of it is read by only one wave. Otherwise it would evict the
// smaller operand and the partial sums from L2.
StreamedOperand SelectStreamedOperand(const GemmDescriptor& descriptor,
                                      const KernelConfig& config,
                                      const DeviceSpec& device);

// Returns the candidate configurations for `descriptor`. Never empty.
std::vector<KernelConfig> ListKernelConfigs(const GemmDescriptor& descriptor,
                                            const DeviceSpec& device);

// Returns the candidate with the lowest estimated time. Thread-safe; makes no
// CUDA call.
KernelConfig SelectKernelConfig(const GemmDescriptor& descriptor,
                                const DeviceSpec& device);

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_PLANNER_KERNEL_CONFIG_H_
