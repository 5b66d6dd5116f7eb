// Batch invariance: an output row depends only on its row of A, on B and on the
// options.

#include <algorithm>
#include <initializer_list>
#include <random>

#include "tests/kernels/conformance/conformance.h"

namespace gemmd::harness {
namespace {

class RandomGenerator {
 public:
  explicit RandomGenerator(int seed) : engine_(seed) {}

  int64_t DrawBelow(int64_t limit) {
    return static_cast<int64_t>(engine_() % limit);
  }

  template <typename T>
  T DrawOneOf(std::initializer_list<T> values) {
    return values.begin()[DrawBelow(std::ssize(values))];
  }

  // Small, large, aligned and unaligned extents are all likely.
  int64_t DrawExtent(int64_t limit) {
    const int64_t extent = 1 + DrawBelow(limit >> DrawBelow(5));
    return DrawBelow(2) == 0 ? extent : (extent + 15) / 16 * 16;
  }

  StorageSpec DrawStorage(Layout layout) {
    return {layout,
            DrawBelow(8) == 0 ? MemorySpace::kHost : MemorySpace::kDevice,
            DrawOneOf({0, 0, 0, 1, 16}), DrawOneOf({0, 0, 0, 1})};
  }

  StorageSpec DrawOperandStorage() {
    return DrawStorage(kLayouts[DrawBelow(2)]);
  }

 private:
  std::mt19937 engine_;
};

ProblemSpec DrawProblemSpec(RandomGenerator& generator, InputType input_type) {
  const std::vector<DType> output_dtypes = GetOutputTypes(input_type);
  ProblemSpec spec{
      .m = generator.DrawExtent(400),
      .a = generator.DrawOperandStorage(),
      .d = generator.DrawStorage(Layout::kKMajor),
      .output_dtype =
          output_dtypes[generator.DrawBelow(2) *
                        generator.DrawBelow(std::ssize(output_dtypes))]};
  if (spec.output_dtype == DType::kI32) return spec;
  spec.alpha = generator.DrawOneOf({1.0, 1.0, -0.5, 0.013});
  spec.beta = generator.DrawOneOf({0.0, 0.0, 1.0, 0.7});
  if (spec.beta != 0) spec.c = spec.output_dtype;
  if (generator.DrawBelow(2) == 0) spec.bias = spec.output_dtype;
  if (GetElementSize(input_type.dtype) == 1) {
    spec.scale_a =
        generator.DrawOneOf({ScaleMode::kPerTensor, ScaleMode::kVector});
    spec.scale_b =
        generator.DrawOneOf({ScaleMode::kPerTensor, ScaleMode::kVector});
  }
  if (generator.DrawBelow(2) == 0) {
    spec.activation =
        generator.DrawOneOf({Activation::kRelu, Activation::kGelu,
                             Activation::kGeluTanh, Activation::kSilu});
  }
  return spec;
}

GemmTestCase DrawTestCase(RandomGenerator& generator) {
  const InputType input_type =
      kInputTypes[generator.DrawBelow(std::size(kInputTypes))];
  return {.input_type = input_type,
          .n = generator.DrawExtent(700),
          .k = generator.DrawExtent(2500),
          .split_k = generator.DrawOneOf({0, 0, 1, 2, 7, 40}),
          .distribution = generator.DrawOneOf({Distribution::kIntegers,
                                               Distribution::kNormal,
                                               Distribution::kNormal}),
          .b = generator.DrawOperandStorage(),
          .packing = generator.DrawOneOf({Packing::kNone, Packing::kWhole}),
          .problem_specs = {DrawProblemSpec(generator, input_type)}};
}

TEST_P(Conformance, RowIsBitwiseIdenticalForEveryM) {
  const bool is_gpu = backend().info().is_discrete;
  const struct {
    int64_t n;
    int64_t k;
  } kWeightShapes[] = {{is_gpu ? 4096 : 2048, is_gpu ? 1024 : 300},
                       {72, is_gpu ? 8200 : 4200}};
  for (const InputType input_type : kInputTypes) {
    for (const auto& weight_shape : kWeightShapes) {
      GemmTestCase test_case{.input_type = input_type,
                             .n = weight_shape.n,
                             .k = weight_shape.k,
                             .distribution = Distribution::kNormal,
                             .packing = Packing::kWhole,
                             .problem_specs = {{.m = 1024}}};
      GemmTestbed full_testbed(backend(), test_case);
      if (!RunAndVerify(full_testbed)) continue;
      for (const int64_t m : {1, 2, 17, 129}) {
        test_case.problem_specs = {{.m = m, .first_row = 777}};
        GemmTestbed subset_testbed(backend(), test_case);
        if (!RunTestbed(subset_testbed)) continue;
        ExpectOk(VerifyBitwiseEqual(*subset_testbed.GetMatrices().d,
                                    *full_testbed.GetMatrices().d, 777),
                 test_case);
      }
    }
  }
}

// A large m has enough tiles to add the partitions serially in the GEMM kernel.
// A small m runs them in parallel, followed by the reduction kernel.
TEST_P(Conformance, SerialAndParallelSplitKAreBitwiseIdentical) {
  const int64_t m = backend().info().is_discrete ? 4096 : 400;
  for (const InputType input_type : kInputTypes) {
    GemmTestCase test_case{.input_type = input_type,
                           .n = 1024,
                           .k = 1100,
                           .split_k = 3,
                           .distribution = Distribution::kNormal,
                           .problem_specs = {{.m = m}}};
    GemmTestbed full_testbed(backend(), test_case);
    test_case.problem_specs = {{.m = 3, .first_row = m - 3}};
    GemmTestbed subset_testbed(backend(), test_case);
    if (!RunAndVerify(full_testbed) || !RunTestbed(subset_testbed)) continue;
    ExpectOk(VerifyBitwiseEqual(*subset_testbed.GetMatrices().d,
                                *full_testbed.GetMatrices().d, m - 3),
             test_case);
  }
}

// Recomputes a row range of a random GEMM with different storage layouts, in a
// group with unrelated problems.
TEST_P(Conformance, RandomCasesMatchReferenceAndAreBatchInvariant) {
  for (int seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    RandomGenerator generator(seed);
    GemmTestCase test_case = DrawTestCase(generator);
    GemmTestbed full_testbed(backend(), test_case);
    if (!RunAndVerify(full_testbed)) continue;

    ProblemSpec subset_spec = test_case.problem_specs[0];
    subset_spec.first_row = generator.DrawBelow(subset_spec.m);
    subset_spec.m = std::min(generator.DrawExtent(64),
                             subset_spec.m - subset_spec.first_row);
    subset_spec.a = generator.DrawOperandStorage();
    subset_spec.d = generator.DrawStorage(Layout::kKMajor);
    test_case.b = generator.DrawOperandStorage();
    test_case.packing = generator.DrawOneOf({Packing::kNone, Packing::kWhole});
    test_case.problem_specs.clear();
    for (int64_t other_problem_count = generator.DrawBelow(3);
         other_problem_count > 0; --other_problem_count) {
      test_case.problem_specs.push_back(
          DrawProblemSpec(generator, test_case.input_type));
      test_case.problem_specs.back().weight_id = generator.DrawOneOf({0, 1});
    }
    test_case.problem_specs.push_back(subset_spec);
    GemmTestbed subset_testbed(backend(), test_case);
    if (!RunTestbed(subset_testbed)) continue;
    SCOPED_TRACE("compared with " + DescribeTestCase(full_testbed.test_case()));
    ExpectOk(
        VerifyBitwiseEqual(
            *subset_testbed.GetMatrices(test_case.problem_specs.size() - 1).d,
            *full_testbed.GetMatrices().d, subset_spec.first_row),
        test_case);
  }
}

}  // namespace
}  // namespace gemmd::harness
