// Matrices for tests and benchmarks: seeded values in any layout, with guard
// bytes before, after and between their rows.

#ifndef GEMMD_TESTS_KERNELS_HARNESS_TEST_MATRIX_H_
#define GEMMD_TESTS_KERNELS_HARNESS_TEST_MATRIX_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "kernels/problem.h"

namespace gemmd::harness {

enum class Distribution : uint8_t {
  kIntegers,  // In [-8, 8], so that sums are exact in every type.
  kNormal,    // Standard normal; for int8, most of its range.
  kPositive,  // Uniform in (0, 1], which exposes a rounding bias.
};

// Reads element `index` of an array of `dtype`.
double LoadElement(const void* data, DType dtype, int64_t index);

// Returns the value of `dtype` that is nearest to `value`.
double RoundToDType(DType dtype, double value);

struct MatrixSpec {
  DType dtype = DType::kF32;
  int64_t row_count = 0;     // Per matrix. For B, the columns of op(B).
  int64_t column_count = 0;  // For A and B, the K extent.
  int64_t batch_count = 1;
  Layout layout = Layout::kKMajor;  // kKMajor (row-major) except for A and B.
  int padding = 0;                  // Guard elements after each row in memory.
  int offset = 0;                   // From an aligned address, in elements.
};

// Row indices run through all matrices of the batch.
class TestMatrix {
 public:
  static constexpr int64_t kGuardBytes = 1024;

  // Sets every byte to a sentinel that no result contains.
  explicit TestMatrix(const MatrixSpec& spec);

  // Each value depends on `seed`, `first_row` + its row and its column, but not
  // on the layout. Guards are set to NaN, so a kernel that reads one produces
  // NaN.
  void FillRandom(Distribution distribution, uint64_t seed,
                  int64_t first_row = 0);

  double GetElement(int64_t row, int64_t col) const;
  void SetElement(int64_t row, int64_t col, double value);

  // Returns an error unless every element and no guard byte has been written.
  absl::Status VerifyWrites() const;

  const MatrixSpec& spec() const { return spec_; }
  int64_t stride() const { return stride_; }

  // All bytes, including guards. The elements start at origin_offset().
  absl::Span<std::byte> raw_bytes() { return absl::MakeSpan(raw_bytes_); }
  int64_t origin_offset() const;

  // Returns an Operand for a copy of raw_bytes() at `base_address`.
  Operand MakeOperand(const std::byte* base_address,
                      MemorySpace memory_space) const;

 private:
  int64_t GetElementOffset(int64_t row, int64_t col) const;

  MatrixSpec spec_;
  int64_t outer_extent_;  // Rows in memory, per matrix.
  int64_t inner_extent_;
  int64_t stride_;
  std::vector<std::byte> raw_bytes_;
};

}  // namespace gemmd::harness

#endif  // GEMMD_TESTS_KERNELS_HARNESS_TEST_MATRIX_H_
