#include "kernels/cuda/pack/launch.h"

#include <algorithm>

#include "kernels/cuda/primitives/device_operand.h"

namespace gemmd::cuda {
namespace {

// For an MN-major operand, a warp reads along MN and writes along K. These
// values of PackThreadMap::mn_group_size were the fastest in bench_kernels.
constexpr int kTransposeMNGroupSize = 8;
constexpr int kCopyMNGroupSize = 16;

bool CanUseTranspose(const PackParams& params, int64_t element_bytes) {
  const Operand& source = params.source;
  return params.grouped_a.problems == nullptr && params.grouped_b == nullptr &&
         source.layout == Layout::kMNMajor &&
         IsAligned(source.data, source.stride * element_bytes,
                   source.batch_stride * element_bytes);
}

}  // namespace

absl::Status LaunchPack(const AccumulationOrder& accumulation_order,
                        PackMode pack_mode, PackParams params,
                        LaunchQueue& queue) {
  const bool is_bf16x3 = pack_mode == PackMode::kBf16x3;
  const int64_t element_bytes = GetElementSize(accumulation_order.dtype);
  int mn_extent = params.mn_extent;
  int mn_group_size =
      params.source.layout == Layout::kMNMajor ? kCopyMNGroupSize : 1;
  if (!is_bf16x3 && CanUseTranspose(params, element_bytes)) {
    pack_mode = PackMode::kTranspose;
    mn_extent =
        mn_extent / params.matrix_mn_extent *
        CeilDiv(params.matrix_mn_extent, static_cast<int>(16 / element_bytes));
    mn_group_size = kTransposeMNGroupSize;
  }
  params.k = static_cast<int>(accumulation_order.k);
  params.thread_map = {
      .vector_count = static_cast<unsigned>(params.stride_bytes / 16 /
                                            (is_bf16x3 ? kBf16TermCount : 1)),
      .mn_group_size =
          static_cast<unsigned>(std::min(mn_extent, mn_group_size))};
  return queue.LaunchKernel(
      {.kernel = GetPackKernel(accumulation_order.dtype, pack_mode),
       .block_count = CeilDiv(params.thread_map.GetThreadCount(mn_extent),
                              kPackThreadCount),
       .thread_count = kPackThreadCount,
       .label = {KernelStage::kPack, is_bf16x3 ? "split" : "copy",
                 accumulation_order.dtype}},
      params);
}

}  // namespace gemmd::cuda
