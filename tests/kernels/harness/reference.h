// Verifies results against an f64 reference. Every pointer in these problems is
// a host address, and no operand has Layout::kPanels.

#ifndef GEMMD_TESTS_KERNELS_HARNESS_REFERENCE_H_
#define GEMMD_TESTS_KERNELS_HARNESS_REFERENCE_H_

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/problem.h"

namespace gemmd::harness {

// Verifies the problem's D, and reports the first few mismatches.
//
// Each element must be the rounding of a value within an error bound derived
// from its inputs and `accumulation_order`. The bound is 0 for small integers,
// and Inf and NaN must match. For a large GEMM, it verifies a sample of rows
// and columns that includes the first and the last, and costs about
// `max_multiply_add_count` multiply-adds.
absl::Status VerifyGemmOutput(const AccumulationOrder& accumulation_order,
                              int64_t n, const Problem& problem,
                              int64_t max_multiply_add_count = 10'000'000);

// Verifies the problem's top-k output against a full sort of `full_output`,
// which holds the same rows with all `n` columns.
absl::Status VerifyTopKOutput(const Problem& problem, int64_t n,
                              const Output& full_output);

}  // namespace gemmd::harness

#endif  // GEMMD_TESTS_KERNELS_HARNESS_REFERENCE_H_
