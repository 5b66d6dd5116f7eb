#include "kernels/cuda/planner/operand_plan.h"

#include <algorithm>
#include <numeric>

#include "kernels/cuda/planner/pack_layout.h"

namespace gemmd::cuda {
namespace {

// An A of this size gets its own launch, which avoids gathering its rows.
constexpr int64_t kMinUngroupedABytes = int64_t{4} << 20;

struct BatchShape {
  int batch_count;
  int mn_extent;
};

int64_t GetAddress(const Operand& operand) {
  return reinterpret_cast<intptr_t>(operand.data);
}

bool IsReadInPlace(const Operand& operand, DType dtype, KernelFamily family) {
  if (operand.memory == MemorySpace::kHost) return false;
  if (family == KernelFamily::kSimt) return true;
  const int64_t element_bytes = GetElementSize(dtype);
  const bool supports_mn_major = family == KernelFamily::kSm90 &&
                                 (element_bytes == 2 || element_bytes == 8);
  return (operand.layout == Layout::kKMajor || supports_mn_major) &&
         IsAligned(operand.data, operand.stride * element_bytes,
                   operand.batch_stride * element_bytes);
}

int GetBatchCount(const Operand& operand, const Problem& problem) {
  return operand.batch_stride == 0 ? 1 : static_cast<int>(problem.batch_count);
}

DeviceOperand MakeInPlaceOperand(const Operand& operand, DType dtype,
                                 BatchShape batch_shape) {
  return {
      .data = static_cast<const std::byte*>(operand.data),
      .stride_bytes = operand.stride * GetElementSize(dtype),
      .batch_stride_bytes = batch_shape.batch_count > 1
                                ? operand.batch_stride * GetElementSize(dtype)
                                : 0,
      .mn_extent = batch_shape.mn_extent,
      .batch_count = batch_shape.batch_count,
      .layout = operand.layout,
      .is_resident = operand.memory == MemorySpace::kResident};
}

DeviceOperand MakePackedOperand(const AccumulationOrder& accumulation_order,
                                PackMode pack_mode, BatchShape batch_shape) {
  const int64_t stride = GetPackedStrideBytes(accumulation_order.dtype,
                                              accumulation_order.k, pack_mode);
  return {.stride_bytes = stride,
          .batch_stride_bytes =
              batch_shape.batch_count > 1 ? batch_shape.mn_extent * stride : 0,
          .mn_extent = batch_shape.mn_extent,
          .batch_count = batch_shape.batch_count};
}

int64_t GetPackBytes(const DeviceOperand& operand) {
  if (operand.data != nullptr) return 0;
  return RoundUp(operand.stride_bytes * operand.mn_extent * operand.batch_count,
                 kWorkspaceAlignment);
}

std::vector<RowSegment> MakeRowSegments(absl::Span<const Problem> problems) {
  std::vector<RowSegment> segments;
  for (const Problem& problem : problems) {
    if (segments.empty() || segments.back().b != problem.b) {
      segments.push_back({problem.b, 0, static_cast<int>(segments.size())});
    }
    segments.back().row_count += static_cast<int>(problem.m);
  }
  return segments;
}

// Describes weights at arbitrary addresses as one strided batch, whose stride
// is the greatest common divisor of their offsets, so that one tensor map
// addresses all of them.
std::optional<DeviceOperand> MakeStridedBatchOperand(
    const ProblemGroup& group, std::vector<RowSegment>& segments) {
  const auto [lowest, highest] =
      std::minmax_element(segments.begin(), segments.end(),
                          [](const RowSegment& x, const RowSegment& y) {
                            return GetAddress(x.b) < GetAddress(y.b);
                          });
  const int64_t base_address = GetAddress(lowest->b);
  const int64_t span_bytes = GetAddress(highest->b) - base_address;
  int64_t stride_bytes = 0;
  for (const RowSegment& segment : segments) {
    stride_bytes = std::gcd(stride_bytes, GetAddress(segment.b) - base_address);
  }
  constexpr int64_t kMaxStrideBytes = int64_t{1} << 39;  // Tensor map limit.
  if (stride_bytes > kMaxStrideBytes ||
      span_bytes / kMaxLaunchExtent > stride_bytes) {
    return {};
  }

  DeviceOperand b =
      MakeInPlaceOperand(lowest->b, group.accumulation_order.dtype,
                         {1, static_cast<int>(group.n)});
  b.batch_stride_bytes = stride_bytes;
  for (RowSegment& segment : segments) {
    segment.b_batch_index =
        stride_bytes == 0
            ? 0
            : static_cast<int>((GetAddress(segment.b) - base_address) /
                               stride_bytes);
    b.batch_count = std::max(b.batch_count, segment.b_batch_index + 1);
    b.is_resident &= segment.b.memory == MemorySpace::kResident;
  }
  return b;
}

std::optional<OperandPlan> PlanGroupedOperands(const ProblemGroup& group,
                                               KernelFamily family) {
  OperandPlan plan = {.segments = MakeRowSegments(group.problems)};
  for (const RowSegment& segment : plan.segments) {
    plan.row_count += segment.row_count;
  }
  plan.a = MakePackedOperand(group.accumulation_order,
                             GetPackModeOfA(group.accumulation_order, family),
                             {1, plan.row_count});
  if (IsReadInPlace(plan.segments[0].b, group.accumulation_order.dtype,
                    family)) {
    const std::optional<DeviceOperand> b =
        MakeStridedBatchOperand(group, plan.segments);
    if (!b.has_value()) return std::nullopt;
    plan.b = *b;
  } else {
    plan.b = MakePackedOperand(
        group.accumulation_order, PackMode::kCopy,
        {static_cast<int>(plan.segments.size()), static_cast<int>(group.n)});
  }
  return plan;
}

std::optional<OperandPlan> PlanBatchedOperands(const ProblemGroup& group,
                                               KernelFamily family) {
  const Problem& problem = group.problems[0];
  if (problem.m * problem.batch_count > kMaxLaunchExtent) return std::nullopt;
  const auto plan_operand = [&](const Operand& operand, int64_t mn_extent,
                                PackMode pack_mode) {
    const BatchShape batch_shape = {GetBatchCount(operand, problem),
                                    static_cast<int>(mn_extent)};
    return pack_mode == PackMode::kCopy &&
                   IsReadInPlace(operand, group.accumulation_order.dtype,
                                 family)
               ? MakeInPlaceOperand(operand, group.accumulation_order.dtype,
                                    batch_shape)
               : MakePackedOperand(group.accumulation_order, pack_mode,
                                   batch_shape);
  };
  return OperandPlan{
      .a = plan_operand(problem.a, problem.m,
                        GetPackModeOfA(group.accumulation_order, family)),
      .b = plan_operand(problem.b, group.n, PackMode::kCopy),
      .row_count = static_cast<int>(problem.m * problem.batch_count)};
}

}  // namespace

size_t GetFirstGroupSize(const ProblemGroup& group, KernelFamily family) {
  const DType dtype = group.accumulation_order.dtype;
  const Operand& first_b = group.problems[0].b;
  const bool is_in_place = IsReadInPlace(first_b, dtype, family);
  size_t size = 0;
  int64_t row_count = 0;
  for (const Problem& problem :
       group.problems.subspan(0, kMaxGroupedProblemCount)) {
    row_count += problem.m;
    const bool is_small =
        problem.batch_count == 1 && problem.m > 0 &&
        problem.m * group.accumulation_order.k * GetElementSize(dtype) <
            kMinUngroupedABytes;
    const bool is_compatible =
        IsReadInPlace(problem.b, dtype, family) == is_in_place &&
        (!is_in_place || (problem.b.stride == first_b.stride &&
                          problem.b.layout == first_b.layout));
    if (!is_small || !is_compatible || row_count > kMaxGroupedRowCount) break;
    ++size;
  }
  return std::max<size_t>(size, 1);
}

std::optional<OperandPlan> PlanOperands(const ProblemGroup& group,
                                        KernelFamily family) {
  if (group.n > kMaxLaunchExtent) return std::nullopt;
  std::optional<OperandPlan> plan = group.problems.size() > 1
                                        ? PlanGroupedOperands(group, family)
                                        : PlanBatchedOperands(group, family);
  if (plan.has_value()) {
    plan->a_pack_bytes = GetPackBytes(plan->a);
    plan->b_pack_bytes = GetPackBytes(plan->b);
  }
  return plan;
}

}  // namespace gemmd::cuda
