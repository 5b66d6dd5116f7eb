// The shapes and options of one kernel test case, without its data.

#ifndef GEMMD_TESTS_KERNELS_HARNESS_GEMM_TEST_CASE_H_
#define GEMMD_TESTS_KERNELS_HARNESS_GEMM_TEST_CASE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kernels/problem.h"
#include "tests/kernels/harness/test_matrix.h"

namespace gemmd::harness {

struct InputType {
  DType dtype = DType::kBF16;
  Precision precision = Precision::kFull;
};

inline constexpr InputType kBF16{DType::kBF16};
inline constexpr InputType kF16{DType::kF16};
inline constexpr InputType kF32{DType::kF32};
inline constexpr InputType kTF32{DType::kF32, Precision::kTF32};
inline constexpr InputType kF64{DType::kF64};
inline constexpr InputType kF8{DType::kF8E4M3};
inline constexpr InputType kI8{DType::kI8};
inline constexpr InputType kInputTypes[] = {kBF16, kF16, kF32, kTF32,
                                            kF64,  kF8,  kI8};

// Returns the dtypes that D may have. The first is the accumulator type.
std::vector<DType> GetOutputTypes(InputType input_type);

// The layout and memory space of a matrix; see MatrixSpec.
struct StorageSpec {
  Layout layout = Layout::kKMajor;
  MemorySpace memory = MemorySpace::kDevice;
  int padding = 0;
  int offset = 0;
};

// Whether B is prepacked: by one Stream::PackWeight() call, or by one per
// panel.
enum class Packing : uint8_t { kNone, kWhole, kPerPanel };

// kVector is one scale per row for A, and one per column for B.
enum class ScaleMode : uint8_t { kNone, kPerTensor, kVector };

// The operand that all GEMMs of a strided batch share.
enum class BroadcastOperand : uint8_t { kNone, kA, kB };

// One Problem of the group.
struct ProblemSpec {
  int64_t m = 1;
  int64_t batch_count = 1;
  BroadcastOperand broadcast_operand = BroadcastOperand::kNone;
  // The global index of row 0. Rows with equal global indices hold equal data
  // in every test case.
  int64_t first_row = 0;
  int weight_id = 0;  // Problems with equal IDs share one B.
  StorageSpec a;
  StorageSpec d;  // Also applies to C, the bias and the scales.
  std::optional<DType> output_dtype;  // Default: the accumulator type.
  double alpha = 1;
  double beta = 0;
  std::optional<DType> c;
  std::optional<DType> bias;
  ScaleMode scale_a = ScaleMode::kNone;
  ScaleMode scale_b = ScaleMode::kNone;
  Activation activation = Activation::kNone;
  int top_k = 0;
};

struct GemmTestCase {
  AccumulationOrder GetAccumulationOrder() const {
    return SelectAccumulationOrder(
        {input_type.dtype, input_type.precision, n, k, split_k});
  }

  InputType input_type;
  int64_t n = 1;
  int64_t k = 1;
  int split_k = 0;
  Distribution distribution = Distribution::kIntegers;
  StorageSpec b;
  Packing packing = Packing::kNone;  // Applies to each unbatched B.
  bool splits_batches = false;       // Passes each GEMM as a separate Problem.
  std::vector<ProblemSpec> problem_specs = {ProblemSpec{}};
};

// Returns every parameter needed to reproduce `test_case`.
std::string DescribeTestCase(const GemmTestCase& test_case);

}  // namespace gemmd::harness

#endif  // GEMMD_TESTS_KERNELS_HARNESS_GEMM_TEST_CASE_H_
