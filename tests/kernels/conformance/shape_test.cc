// Shapes, layouts, alignments and memory spaces, with exact integer data.

#include "tests/kernels/conformance/conformance.h"

namespace gemmd::harness {
namespace {

struct Shape {
  int64_t m;
  int64_t n;
  int64_t k;
};

TEST_P(Conformance, MultipliesOneAlignedTile) {
  for (const InputType input_type : kInputTypes) {
    for (const int64_t m : {8, 128}) {
      RunAndVerify({.input_type = input_type,
                    .n = 128,
                    .k = 256,
                    .problem_specs = {{.m = m}}});
    }
  }
}

TEST_P(Conformance, SupportsAllFourTransposeCombinations) {
  for (const InputType input_type : kInputTypes) {
    for (const Shape shape :
         {Shape{16, 192, 320}, Shape{272, 336, 208}, Shape{67, 131, 197}}) {
      for (const Layout a_layout : kLayouts) {
        for (const Layout b_layout : kLayouts) {
          RunAndVerify({.input_type = input_type,
                        .n = shape.n,
                        .k = shape.k,
                        .b = {b_layout},
                        .problem_specs = {{.m = shape.m, .a = {a_layout}}}});
        }
      }
    }
  }
}

TEST_P(Conformance, SupportsRaggedShapes) {
  constexpr Shape kShapes[] = {
      {1, 1, 1},      {2, 4, 3},       {1, 1, 4099},   {7, 9, 1},
      {1, 1000, 31},  {1000, 1, 33},   {63, 65, 127},  {65, 63, 129},
      {127, 257, 64}, {129, 255, 520}, {257, 129, 72}, {500, 700, 300}};
  for (const InputType input_type : kInputTypes) {
    for (const Shape shape : kShapes) {
      for (const Packing packing : {Packing::kNone, Packing::kWhole}) {
        RunAndVerify({.input_type = input_type,
                      .n = shape.n,
                      .k = shape.k,
                      .packing = packing,
                      .problem_specs = {{.m = shape.m}}});
      }
    }
  }
}

TEST_P(Conformance, SupportsEverySmallM) {
  for (int64_t m = 1; m <= 72; ++m) {
    RunAndVerify({.n = 200,
                  .k = 136,
                  .packing = Packing::kWhole,
                  .problem_specs = {{m}}});
  }
}

TEST_P(Conformance, SupportsUnalignedPointersAndStrides) {
  const struct {
    int padding;
    int offset;
  } kMisalignments[] = {{0, 1}, {1, 0}, {3, 5}, {16, 16}};
  for (const InputType input_type : kInputTypes) {
    for (const auto& misalignment : kMisalignments) {
      for (const Layout layout : kLayouts) {
        const StorageSpec operand{layout, MemorySpace::kDevice,
                                  misalignment.padding, misalignment.offset};
        RunAndVerify(
            {.input_type = input_type,
             .n = 144,
             .k = 160,
             .b = operand,
             .problem_specs = {
                 {.m = layout == Layout::kKMajor ? 5 : 144,
                  .a = operand,
                  .d = {.padding = misalignment.padding,
                        .offset = misalignment.offset},
                  .output_dtype = GetOutputTypes(input_type).back()}}});
      }
    }
  }
}

TEST_P(Conformance, ReadsAndWritesEveryMemorySpace) {
  for (const InputType input_type : {kBF16, kF32, kF8}) {
    for (const int64_t m : {3, 150}) {
      for (const MemorySpace a_memory :
           {MemorySpace::kHost, MemorySpace::kDevice}) {
        for (const MemorySpace b_memory :
             {MemorySpace::kHost, MemorySpace::kDevice,
              MemorySpace::kResident}) {
          const MemorySpace d_memory =
              b_memory == MemorySpace::kDevice ? b_memory : MemorySpace::kHost;
          RunAndVerify({.input_type = input_type,
                        .n = 136,
                        .k = 1088,
                        .b = {.memory = b_memory},
                        .problem_specs = {{.m = m,
                                           .a = {.memory = a_memory},
                                           .d = {.memory = d_memory},
                                           .beta = 2,
                                           .c = DType::kF32,
                                           .bias = DType::kF32}}});
        }
      }
    }
  }
}

TEST_P(Conformance, PacksWeightInOneCallOrPerPanel) {
  for (const InputType input_type : kInputTypes) {
    for (const Layout layout : kLayouts) {
      for (const Packing packing : {Packing::kWhole, Packing::kPerPanel}) {
        const MemorySpace memory = packing == Packing::kWhole
                                       ? MemorySpace::kDevice
                                       : MemorySpace::kHost;
        RunAndVerify({.input_type = input_type,
                      .n = 203,
                      .k = 301,
                      .b = {layout, memory},
                      .packing = packing,
                      .problem_specs = {{.m = 9}}});
      }
    }
  }
}

TEST_P(Conformance, SupportsMoreThanOneWaveOfTiles) {
  const int64_t extent = backend().info().is_discrete ? 3000 : 1100;
  for (const InputType input_type : kInputTypes) {
    RunAndVerify({.input_type = input_type,
                  .n = extent + 200,
                  .k = 400,
                  .problem_specs = {
                      {.m = extent,
                       .output_dtype = GetOutputTypes(input_type).back()}}});
  }
}

TEST_P(Conformance, SupportsEmptyOutput) {
  RunAndVerify({.n = 0, .k = 64, .problem_specs = {{.m = 4}}});
  RunAndVerify({.n = 64, .k = 64, .problem_specs = {{.m = 0}}});
  RunAndVerify(
      {.n = 64, .k = 64, .problem_specs = {{.m = 0}, {.m = 3}, {.m = 0}}});
}

TEST_P(Conformance, AllocationFailureLeavesBackendUsable) {
  EXPECT_EQ(backend()
                .AllocateMemory(MemorySpace::kDevice, int64_t{1} << 50)
                .status()
                .code(),
            absl::StatusCode::kResourceExhausted);
  RunAndVerify({.n = 64, .k = 64});
}

}  // namespace
}  // namespace gemmd::harness
