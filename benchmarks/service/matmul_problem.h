// Matmul problems whose result is exact, and thus identical in every
// implementation.

#ifndef GEMMD_BENCHMARKS_SERVICE_MATMUL_PROBLEM_H_
#define GEMMD_BENCHMARKS_SERVICE_MATMUL_PROBLEM_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "common/tensor/tensor.h"

namespace gemmd::bench {

struct MatmulShape {
  DType dtype = DType::kBF16;
  int64_t m = 1;
  int64_t n = 0;
  int64_t k = 0;
};

// D = A * B^T. The elements of A and B are -1, 0 and 1, so that every dot
// product is exact, also in bf16. A repeats a few rows, which makes the
// reference D cheap to compute.
struct MatmulProblem {
  Tensor a;
  Tensor b;
  Tensor d;
};

absl::StatusOr<MatmulProblem> MakeMatmulProblem(const MatmulShape& shape,
                                                int seed);

// Returns the problem of the first `row_count` rows of A and D. Its B is empty,
// so it requires a stored weight.
absl::StatusOr<MatmulProblem> CopyFirstRows(const MatmulProblem& problem,
                                            int64_t row_count);

// Returns the column indices of the `top_k` largest values in `row`, in the
// daemon's order.
absl::StatusOr<Tensor> ComputeTopKIndices(const Tensor& row, int top_k);

// DataLoss: the `size_bytes` bytes at `actual` differ from `expected`.
absl::Status VerifyResult(const void* actual, int64_t size_bytes,
                          const Tensor& expected);

// Verifies `actual` and then corrupts it, so that a stale buffer fails the next
// verification.
absl::Status VerifyAndInvalidateResult(std::span<std::byte> actual,
                                       const Tensor& expected);

}  // namespace gemmd::bench

#endif  // GEMMD_BENCHMARKS_SERVICE_MATMUL_PROBLEM_H_
