// Each epilogue operand, in the GEMM kernels and in the split-K reduction.

#include <vector>

#include "tests/kernels/conformance/conformance.h"

namespace gemmd::harness {
namespace {

// Returns one test case of `spec` for each epilogue path: small m, large m, and
// the split-K reduction.
std::vector<GemmTestCase> MakeEpiloguePathCases(InputType input_type,
                                                ProblemSpec spec) {
  const auto make_specs_with_m = [&](int64_t m) {
    spec.m = m;
    return std::vector{spec};
  };
  return {{.input_type = input_type,
           .n = 75,
           .k = 96,
           .split_k = 1,
           .problem_specs = make_specs_with_m(5)},
          {.input_type = input_type,
           .n = 136,
           .k = 96,
           .split_k = 1,
           .problem_specs = make_specs_with_m(140)},
          {.input_type = input_type,
           .n = 72,
           .k = 768,
           .split_k = 3,
           .problem_specs = make_specs_with_m(9)}};
}

DType GetEpilogueDType(InputType input_type) {
  return input_type.dtype == DType::kF64 ? DType::kF64 : DType::kF32;
}

TEST_P(Conformance, AppliesEachEpilogueOperandSeparately) {
  for (const InputType input_type : {kBF16, kF64, kI8}) {
    const DType epilogue_dtype = GetEpilogueDType(input_type);
    std::vector<ProblemSpec> problem_specs = {
        {.output_dtype = epilogue_dtype, .alpha = -0.25},
        {.output_dtype = epilogue_dtype, .beta = 0.5, .c = epilogue_dtype},
        {.output_dtype = epilogue_dtype, .bias = epilogue_dtype},
        {.output_dtype = epilogue_dtype, .activation = Activation::kRelu}};
    if (input_type.dtype == DType::kI8) {
      for (const ScaleMode scale_mode :
           {ScaleMode::kPerTensor, ScaleMode::kVector}) {
        problem_specs.push_back(
            {.output_dtype = epilogue_dtype, .scale_a = scale_mode});
        problem_specs.push_back(
            {.output_dtype = epilogue_dtype, .scale_b = scale_mode});
      }
    }
    for (const ProblemSpec& spec : problem_specs) {
      for (const GemmTestCase& test_case :
           MakeEpiloguePathCases(input_type, spec)) {
        RunAndVerify(test_case);
      }
    }
  }
}

TEST_P(Conformance, AppliesAllEpilogueOperandsForEveryOutputType) {
  for (const InputType input_type : kInputTypes) {
    const ScaleMode scale_mode = GetElementSize(input_type.dtype) == 1
                                     ? ScaleMode::kVector
                                     : ScaleMode::kNone;
    for (const DType output_dtype : GetOutputTypes(input_type)) {
      if (output_dtype == DType::kI32) continue;
      for (const GemmTestCase& test_case :
           MakeEpiloguePathCases(input_type, {.output_dtype = output_dtype,
                                              .alpha = 0.5,
                                              .beta = -2,
                                              .c = output_dtype,
                                              .bias = output_dtype,
                                              .scale_a = scale_mode,
                                              .scale_b = scale_mode})) {
        RunAndVerify(test_case);
      }
    }
  }
}

TEST_P(Conformance, SupportsEveryEpilogueOperandType) {
  for (const InputType input_type : {kBF16, kF32, kF64}) {
    for (const DType operand_dtype : {DType::kBF16, DType::kF16, DType::kF32}) {
      for (const GemmTestCase& test_case : MakeEpiloguePathCases(
               input_type,
               {.beta = 2, .c = operand_dtype, .bias = operand_dtype})) {
        RunAndVerify(test_case);
      }
    }
  }
}

// GEMMs with m = 1 and m = 2048 compute the same row on different epilogue
// paths.
TEST_P(Conformance, UnderflowingAlphaAndNegativeZeroBetaAreBatchInvariant) {
  for (ProblemSpec spec :
       {ProblemSpec{.alpha = 1e-50}, ProblemSpec{.alpha = -1, .beta = -0.0}}) {
    GemmTestbed small_m_testbed(backend(),
                                {.n = 1024, .k = 8, .problem_specs = {spec}});
    spec.m = 2048;
    GemmTestbed large_m_testbed(backend(),
                                {.n = 1024, .k = 8, .problem_specs = {spec}});
    if (!RunTestbed(small_m_testbed) || !RunTestbed(large_m_testbed)) continue;
    ExpectOk(VerifyBitwiseEqual(*small_m_testbed.GetMatrices().d,
                                *large_m_testbed.GetMatrices().d),
             large_m_testbed.test_case());
  }
}

TEST_P(Conformance, SupportsF32EpilogueOperandsWithF16Output) {
  for (GemmTestCase test_case :
       MakeEpiloguePathCases(kF16, {.output_dtype = DType::kF16,
                                    .beta = 0.3,
                                    .c = DType::kF32,
                                    .bias = DType::kF32})) {
    test_case.distribution = Distribution::kNormal;
    RunAndVerify(test_case);
  }
}

TEST_P(Conformance, AppliesEachActivation) {
  for (const InputType input_type : {kBF16, kF64}) {
    for (const Activation activation :
         {Activation::kGelu, Activation::kGeluTanh, Activation::kSilu}) {
      // Exact accumulators, scaled to the activation's nonlinear range and to
      // its asymptotes.
      for (const double alpha : {0x1p-7, 4.0}) {
        for (const GemmTestCase& test_case : MakeEpiloguePathCases(
                 input_type, {.alpha = alpha, .activation = activation})) {
          RunAndVerify(test_case);
        }
      }
    }
  }
}

TEST_P(Conformance, BetaZeroNeverReadsC) {
  for (const GemmTestCase& test_case :
       MakeEpiloguePathCases(kBF16, {.beta = 0, .c = DType::kF32})) {
    GemmTestbed testbed(backend(), test_case);
    for (std::byte& byte : testbed.GetMatrices().c->raw_bytes())
      byte = std::byte{0xff};
    RunAndVerify(testbed);
  }
}

TEST_P(Conformance, AlphaZeroIgnoresNonFiniteInputs) {
  for (const GemmTestCase& test_case : MakeEpiloguePathCases(
           kBF16, {.alpha = 0, .beta = 3, .c = DType::kF32})) {
    GemmTestbed testbed(backend(), test_case);
    testbed.GetMatrices().a->SetElement(0, 0, kNaN);
    testbed.GetMatrices().b->SetElement(1, 1, kInf);
    RunAndVerify(testbed);
  }
}

TEST_P(Conformance, NaNPropagatesThroughActivationAndRounding) {
  for (const Activation activation :
       {Activation::kRelu, Activation::kGelu, Activation::kGeluTanh,
        Activation::kSilu}) {
    for (const GemmTestCase& test_case : MakeEpiloguePathCases(
             kBF16, {.output_dtype = DType::kBF16, .activation = activation})) {
      GemmTestbed testbed(backend(), test_case);
      testbed.GetMatrices().a->SetElement(2, 7, kNaN);
      RunAndVerify(testbed);
    }
  }
}

TEST_P(Conformance, F16OutputOverflowsToInfinityAndUnderflowsGradually) {
  for (const double alpha : {0x1p9, 0x1p-26}) {
    for (const GemmTestCase& test_case : MakeEpiloguePathCases(
             kF16, {.output_dtype = DType::kF16, .alpha = alpha})) {
      RunAndVerify(test_case);
    }
  }
}

TEST_P(Conformance, ZeroKAppliesEpilogueToZeroAccumulators) {
  for (const InputType input_type : kInputTypes) {
    const DType epilogue_dtype = GetEpilogueDType(input_type);
    for (const int64_t m : {3, 200}) {
      RunAndVerify({.input_type = input_type,
                    .n = 70,
                    .k = 0,
                    .problem_specs = {{.m = m}}});
      RunAndVerify({.input_type = input_type,
                    .n = 70,
                    .k = 0,
                    .split_k = 4,
                    .problem_specs = {{.m = m,
                                       .output_dtype = epilogue_dtype,
                                       .beta = 2,
                                       .c = epilogue_dtype,
                                       .bias = epilogue_dtype}}});
    }
  }
}

}  // namespace
}  // namespace gemmd::harness
