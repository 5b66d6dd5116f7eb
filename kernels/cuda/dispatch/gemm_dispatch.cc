#include "kernels/cuda/dispatch/gemm_dispatch.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "common/base/status_macros.h"
#include "kernels/cuda/dispatch/grouped_tables.h"
#include "kernels/cuda/pack/launch.h"
#include "kernels/cuda/planner/planned_gemm.h"
#include "kernels/cuda/reduction/split_k_reduction.h"
#include "kernels/cuda/simt/simt_gemm.h"
#include "kernels/cuda/sm80/launch.h"
#include "kernels/cuda/sm90/launch.h"

namespace gemmd::cuda {
namespace {

EpilogueKind SelectEpilogueKind(const Epilogue& epilogue) {
  const auto is_non_uniform = [](const EpilogueOperand& scale) {
    return scale.data != nullptr &&
           (scale.row_stride != 0 || scale.col_stride != 0);
  };
  if (static_cast<float>(epilogue.alpha) == 0 || epilogue.beta != 0 ||
      epilogue.activation != Activation::kNone ||
      is_non_uniform(epilogue.scale_a) || is_non_uniform(epilogue.scale_b)) {
    return EpilogueKind::kGeneral;
  }
  if (epilogue.bias.data != nullptr) return EpilogueKind::kUniformScaleAndBias;
  return epilogue.alpha == 1 && epilogue.scale_a.data == nullptr &&
                 epilogue.scale_b.data == nullptr
             ? EpilogueKind::kConvertOnly
             : EpilogueKind::kUniformScale;
}

// A grouped GEMM needs per-problem epilogues (kGeneral), unless all epilogues
// are equal and their outputs are contiguous, as top-k candidate lists are.
EpilogueKind SelectEpilogueKind(absl::Span<const Problem> problems) {
  Epilogue expected = problems[0].epilogue;
  for (const Problem& problem : problems) {
    if (problem.epilogue != expected) return EpilogueKind::kGeneral;
    Output& d = expected.d;
    d.data = static_cast<std::byte*>(d.data) +
             problem.m * d.row_stride * GetElementSize(d.dtype);
  }
  return SelectEpilogueKind(expected);
}

// Whether every row of D starts and ends on a 16-byte boundary.
bool HasAlignedRows(const Output& d, int64_t n) {
  return IsAligned(d.data, d.row_stride * GetElementSize(d.dtype),
                   n * GetElementSize(d.dtype));
}

bool HasAlignedStrides(const DeviceOperand& operand) {
  return IsAligned(operand.data, operand.stride_bytes,
                   operand.batch_stride_bytes);
}

// The sizes of a grouped GEMM vary with every batch and only guide the planner.
// Rounding them conservatively to three significant bits makes the planner's
// cache hit.
void QuantizeGroupedSizes(GemmDescriptor& descriptor) {
  const auto get_granularity = [](uint64_t size) {
    return static_cast<int64_t>(
        std::max<uint64_t>(std::bit_floor(size) / 4, 1));
  };
  descriptor.m = static_cast<int>(RoundUp(
      descriptor.m, std::max<int64_t>(get_granularity(descriptor.m), 8)));
  descriptor.batch_count = static_cast<int>(
      RoundUp(descriptor.batch_count, get_granularity(descriptor.batch_count)));
  descriptor.free_workspace_bytes -=
      descriptor.free_workspace_bytes %
      get_granularity(descriptor.free_workspace_bytes);
}

class GemmLauncher {
 public:
  GemmLauncher(const ProblemGroup& group, const OperandPlan& operands,
               const LaunchContext& context)
      : group_(group),
        first_problem_(group.problems[0]),
        operands_(operands),
        context_(context),
        queue_(context.queue),
        family_(SelectKernelFamily(group.accumulation_order, context.device)),
        n_(static_cast<int>(group.n)),
        is_grouped_(!operands.segments.empty()) {}

  absl::Status LaunchKernels(TopKFilter top_k_filter) {
    if (is_grouped_) {
      GEMMD_RETURN_IF_ERROR(
          queue_.ReserveTableBytes(GetMaxTableBytes(operands_, group_)));
    }
    const EpilogueParams output_params = MakeOutputParams(top_k_filter);
    if (group_.accumulation_order.partition_count == 0) {
      return LaunchReduction(nullptr, output_params);
    }

    PlannedGemm gemm = {
        .a = operands_.a, .b = operands_.b, .epilogue_params = output_params};
    if (family_ != KernelFamily::kSimt) PlanGemm(gemm);
    GEMMD_RETURN_IF_ERROR(PackOperands(output_params.problem_table, gemm));
    if (GetPackModeOfA(group_.accumulation_order, family_) ==
        PackMode::kBf16x3) {
      gemm.epilogue_params.bf16x3_operands = {
          gemm.a, gemm.b, static_cast<int>(group_.accumulation_order.k)};
    }
    if (gemm.config.split_count == 1) return LaunchGemm(gemm);

    const EpilogueParams reduction_params =
        std::exchange(gemm.epilogue_params, MakePartialsParams());
    GEMMD_RETURN_IF_ERROR(LaunchGemm(gemm));
    return LaunchReduction(gemm.epilogue_params.epilogue.d.data,
                           reduction_params);
  }

 private:
  // The workspace layout is packed A, packed B, then the split-K partial sums.
  absl::Span<std::byte> GetFreeWorkspace() const {
    return context_.workspace.subspan(operands_.a_pack_bytes +
                                      operands_.b_pack_bytes);
  }

  EpilogueParams MakeOutputParams(TopKFilter top_k_filter) {
    return {.epilogue = first_problem_.epilogue,
            .problem_table = is_grouped_
                                 ? UploadProblemTable(operands_, group_, queue_)
                                 : GroupedProblemTable{},
            .kind = SelectEpilogueKind(group_.problems),
            .store_pattern = HasAlignedRows(first_problem_.epilogue.d, n_)
                                 ? StorePattern::kVectorized
                                 : StorePattern::kInterleaved,
            .top_k_filter = top_k_filter};
  }

  EpilogueParams MakePartialsParams() const {
    return {.epilogue = {.d = {.data = GetFreeWorkspace().data(),
                               .row_stride = GetPartialRowStride(n_),
                               .dtype = GetAccumulatorType(
                                   group_.accumulation_order.dtype)}},
            .kind = EpilogueKind::kConvertOnly,
            .rows_per_split = operands_.row_count};
  }

  bool SupportsFastEpilogue(const EpilogueParams& output_params) const {
    const EpilogueKind max_kind = group_.accumulation_order.dtype == DType::kI8
                                      ? EpilogueKind::kUniformScale
                                      : EpilogueKind::kUniformScaleAndBias;
    return output_params.kind <= max_kind &&
           (output_params.top_k_filter.mode == TopKFilter::Mode::kDisabled
                ? output_params.store_pattern == StorePattern::kVectorized
                : output_params.top_k_filter.mode ==
                      TopKFilter::Mode::kAboveThreshold);
  }

  void PlanGemm(PlannedGemm& gemm) {
    const EpilogueParams& output_params = gemm.epilogue_params;
    const auto batch_count = static_cast<int>(
        is_grouped_ ? operands_.segments.size() : first_problem_.batch_count);
    gemm.descriptor = {
        .accumulation_order = group_.accumulation_order,
        .m = CeilDiv(operands_.row_count, batch_count),
        .n = n_,
        .batch_count = batch_count,
        .a_layout = operands_.a.layout,
        .b_layout = operands_.b.layout,
        .is_grouped = is_grouped_,
        .supports_fast_epilogue = SupportsFastEpilogue(output_params),
        .has_top_k =
            output_params.top_k_filter.mode != TopKFilter::Mode::kDisabled,
        .free_workspace_bytes =
            static_cast<int64_t>(GetFreeWorkspace().size())};
    if (is_grouped_) QuantizeGroupedSizes(gemm.descriptor);
    const KernelConfig& config = gemm.config =
        context_.planner(gemm.descriptor);
    BlockSwizzle& swizzle = gemm.swizzle =
        MakeBlockSwizzle(gemm.descriptor, config);
    // Shifted edge tiles compute some elements twice. That is invalid if C can
    // alias D (beta != 0), and would duplicate top-k candidates.
    swizzle.shifts_edge_tiles =
        family_ == KernelFamily::kSm90 && !is_grouped_ &&
        output_params.epilogue.beta == 0 &&
        output_params.top_k_filter.mode == TopKFilter::Mode::kDisabled;
    if (is_grouped_) {
      const std::vector<RowBlock> row_blocks = MakeRowBlockTable(
          operands_.segments, config.tile.m * config.cluster.m);
      swizzle.m = operands_.row_count;
      swizzle.batch_count = 1;
      swizzle.row_block_count = static_cast<int>(row_blocks.size());
      swizzle.row_block_table = queue_.UploadTable(row_blocks);
    }
  }

  absl::Status PackOperands(const GroupedProblemTable& problem_table,
                            PlannedGemm& gemm) {
    std::byte* workspace = context_.workspace.data();
    const auto launch_pack = [&](PackParams params, PackMode pack_mode,
                                 DeviceOperand& packed) {
      params.matrix_mn_extent = packed.mn_extent;
      params.mn_extent = packed.mn_extent * packed.batch_count;
      params.stride_bytes = packed.stride_bytes;
      packed.data = params.destination;
      return LaunchPack(group_.accumulation_order, pack_mode, params, queue_);
    };
    if (operands_.b_pack_bytes > 0) {
      GEMMD_RETURN_IF_ERROR(launch_pack(
          {.source = first_problem_.b,
           .grouped_b = is_grouped_
                            ? UploadBOperands(operands_.segments, queue_)
                            : nullptr,
           .destination = workspace + operands_.a_pack_bytes},
          PackMode::kCopy, gemm.b));
    }
    if (operands_.a_pack_bytes == 0) return absl::OkStatus();
    return launch_pack({.source = first_problem_.a,
                        .grouped_a = problem_table,
                        .destination = workspace},
                       GetPackModeOfA(group_.accumulation_order, family_),
                       gemm.a);
  }

  absl::Status LaunchSimtGemm(const PlannedGemm& gemm) {
    SimtGemmParams params = {.a = gemm.a,
                             .b = gemm.b,
                             .row_count = operands_.row_count,
                             .m = gemm.a.mn_extent,
                             .n = n_,
                             .k = static_cast<int>(group_.accumulation_order.k),
                             .epilogue_params = gemm.epilogue_params};
    params.log2_threads_per_row =
        std::bit_width<unsigned>((n_ - 1) / kSimtVectorSize);
    params.is_aligned = (params.n | params.k) % kSimtVectorSize == 0 &&
                        gemm.a.layout == Layout::kKMajor &&
                        HasAlignedStrides(gemm.a) && HasAlignedStrides(gemm.b);
    return queue_.LaunchKernel(
        {.kernel = GetSimtGemmKernel(),
         .block_count =
             CeilDiv(operands_.row_count,
                     kSimtThreadCount >> params.log2_threads_per_row),
         .thread_count = kSimtThreadCount,
         .label = {KernelStage::kGemm, "direct",
                   group_.accumulation_order.dtype}},
        params);
  }

  absl::Status LaunchGemm(const PlannedGemm& gemm) {
    if (family_ == KernelFamily::kSimt) return LaunchSimtGemm(gemm);
    return family_ == KernelFamily::kSm90
               ? sm90::LaunchGemm(gemm, context_.device, queue_)
               : sm80::LaunchGemm(gemm, queue_);
  }

  absl::Status LaunchReduction(const void* partials,
                               const EpilogueParams& output_params) {
    const int64_t element_count =
        int64_t{operands_.row_count} * GetPartialRowStride(n_);
    const int vector_size = SelectReductionVectorSize(
        element_count, group_.accumulation_order.partition_count);
    ReductionParams params = {partials,
                              group_.accumulation_order.partition_count,
                              operands_.row_count, n_, output_params};
    return queue_.LaunchKernel(
        {.kernel = GetReductionKernel(
             GetAccumulatorType(group_.accumulation_order.dtype), vector_size),
         .block_count =
             CeilDiv(element_count / vector_size, kReductionThreadCount),
         .thread_count = kReductionThreadCount,
         .label = {KernelStage::kReduce,
                   partials != nullptr ? "split_k" : "empty",
                   group_.accumulation_order.dtype}},
        params);
  }

  const ProblemGroup& group_;
  const Problem& first_problem_;
  const OperandPlan& operands_;
  const LaunchContext& context_;
  LaunchQueue& queue_;
  KernelFamily family_;
  int n_;
  bool is_grouped_;
};

}  // namespace

absl::Status LaunchGemmKernels(const ProblemGroup& group,
                               TopKFilter top_k_filter,
                               const OperandPlan& operands,
                               const LaunchContext& context) {
  return GemmLauncher(group, operands, context).LaunchKernels(top_k_filter);
}

}  // namespace gemmd::cuda
