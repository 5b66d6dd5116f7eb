#include "kernels/cuda/planner/operand_plan.h"

#include <vector>

#include "gtest/gtest.h"

namespace gemmd::cuda {
namespace {

constexpr int64_t kK = 64;

// The pointers are never dereferenced.
const void* MakePointer(intptr_t address) {
  return reinterpret_cast<const void*>(address);  // NOLINT(*-no-int-to-ptr)
}

Problem MakeProblem(int64_t m, intptr_t b_address,
                    MemorySpace memory = MemorySpace::kResident) {
  return {.m = m,
          .a = {MakePointer(0x100), kK},
          .b = {MakePointer(b_address), kK, Layout::kKMajor, memory}};
}

ProblemGroup MakeProblemGroup(const std::vector<Problem>& problems,
                              DType dtype = DType::kBF16) {
  return {SelectAccumulationOrder({.dtype = dtype, .n = 48, .k = kK}), 48,
          problems};
}

TEST(PlanOperands, PacksOnlyOperandsThatKernelCannotReadInPlace) {
  const Operand mn_major = {MakePointer(0x100), 8, Layout::kMNMajor};
  const struct {
    const char* description;
    Operand a;
    DType dtype;
    KernelFamily family;
    bool is_packed;
  } kTestCases[] = {
      {"aligned",
       {MakePointer(0x100), kK},
       DType::kBF16,
       KernelFamily::kSm90,
       false},
      {"unaligned address",
       {MakePointer(0x102), kK},
       DType::kBF16,
       KernelFamily::kSm90,
       true},
      {"unaligned stride",
       {MakePointer(0x100), 65},
       DType::kBF16,
       KernelFamily::kSm90,
       true},
      {"pinned",
       {MakePointer(0x100), kK, Layout::kKMajor, MemorySpace::kHost},
       DType::kBF16,
       KernelFamily::kSm90,
       true},
      {"transposed", mn_major, DType::kF16, KernelFamily::kSm90, false},
      {"transposed f64", mn_major, DType::kF64, KernelFamily::kSm90, false},
      {"transposed int8",
       {MakePointer(0x100), 16, Layout::kMNMajor},
       DType::kI8,
       KernelFamily::kSm90,
       true},
      {"transposed, sm80", mn_major, DType::kF16, KernelFamily::kSm80, true},
      {"bf16x3",
       {MakePointer(0x100), kK},
       DType::kF32,
       KernelFamily::kSm90,
       true},
      {"simt",
       {MakePointer(0x104), 3},
       DType::kF32,
       KernelFamily::kSimt,
       false},
  };
  for (const auto& test_case : kTestCases) {
    std::vector<Problem> problems = {MakeProblem(8, 0x1000)};
    problems[0].a = test_case.a;
    const auto operands = PlanOperands(
        MakeProblemGroup(problems, test_case.dtype), test_case.family);
    EXPECT_EQ(operands.value().a_pack_bytes > 0, test_case.is_packed)
        << test_case.description;
    EXPECT_EQ(operands.value().b_pack_bytes, 0) << test_case.description;
  }
}

TEST(PlanOperands, AddressesScatteredWeightsAsOneStridedBatch) {
  const std::vector<Problem> problems = {
      MakeProblem(1, 0x9000), MakeProblem(2, 0x9000), MakeProblem(4, 0x3000),
      MakeProblem(1, 0x7000)};

  const OperandPlan operands =
      PlanOperands(MakeProblemGroup(problems), KernelFamily::kSm90).value();

  EXPECT_EQ(operands.row_count, 8);
  EXPECT_EQ(operands.b_pack_bytes, 0);
  ASSERT_EQ(operands.segments.size(), 3);
  EXPECT_EQ(operands.segments[0].row_count, 3);
  for (const RowSegment& segment : operands.segments) {
    EXPECT_LT(segment.b_batch_index, operands.b.batch_count);
    EXPECT_EQ(
        operands.b.data + segment.b_batch_index * operands.b.batch_stride_bytes,
        segment.b.data);
  }
}

TEST(PlanOperands, RejectsExtentsAboveLaunchLimit) {
  const std::vector<Problem> distant_b_problems = {
      MakeProblem(1, 0x1000), MakeProblem(1, 0x1010),
      MakeProblem(1, intptr_t{1} << 36)};
  const std::vector<Problem> oversized_problems = {
      MakeProblem(kMaxLaunchExtent + 1, 0x1000)};
  EXPECT_FALSE(
      PlanOperands(MakeProblemGroup(distant_b_problems), KernelFamily::kSm90)
          .has_value());
  EXPECT_FALSE(
      PlanOperands(MakeProblemGroup(oversized_problems), KernelFamily::kSm90)
          .has_value());
}

TEST(GetFirstGroupSize, StopsAtIncompatibleProblem) {
  Problem batched_problem = MakeProblem(1, 0x1000);
  batched_problem.batch_count = 2;
  for (const Problem& other :
       {MakeProblem(1, 0x1000, MemorySpace::kHost), MakeProblem(0, 0x1000),
        MakeProblem(kMaxGroupedRowCount, 0x1000), batched_problem}) {
    const Problem small = MakeProblem(1, 0x2000);
    EXPECT_EQ(GetFirstGroupSize(MakeProblemGroup({small, small, other}),
                                KernelFamily::kSm90),
              2);
    EXPECT_EQ(GetFirstGroupSize(MakeProblemGroup({other, small}),
                                KernelFamily::kSm90),
              1);
  }
}

}  // namespace
}  // namespace gemmd::cuda
