// The tests that every backend must pass. Each runs on "cpu", on "cuda", and on
// "portable", which is the CUDA mainloop for GPUs other than Hopper. Select one
// with --gtest_filter='*/cuda'.

#ifndef GEMMD_TESTS_KERNELS_CONFORMANCE_CONFORMANCE_H_
#define GEMMD_TESTS_KERNELS_CONFORMANCE_CONFORMANCE_H_

#include <limits>
#include <memory>
#include <string>

#include "gtest/gtest.h"
#include "kernels/backend.h"
#include "kernels/subproblem.h"
#include "tests/kernels/harness/gemm_testbed.h"

namespace gemmd::harness {

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
inline constexpr Layout kLayouts[] = {Layout::kKMajor, Layout::kMNMajor};

// Each failure prints its GemmTestCase. After four failures a test skips its
// remaining cases, so that one defect does not flood the log.
class Conformance : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;

  Backend& backend() const { return *backend_; }
  Stream& stream() const { return *stream_; }

  // Runs the rest of this test on a new stream with `workspace_bytes`.
  void UseStreamWithWorkspace(int64_t workspace_bytes);

  // Each returns true on success, and otherwise records a test failure.
  bool ExpectOk(const absl::Status& status, const GemmTestCase& test_case);
  bool RunTestbed(GemmTestbed& testbed);
  bool RunAndVerify(GemmTestbed& testbed);  // Compares with the reference.
  bool RunAndVerify(const GemmTestCase& test_case);

 private:
  Backend* backend_ = nullptr;
  Stream* stream_ = nullptr;
  std::unique_ptr<Stream> private_stream_;
  int failure_count_ = 0;
};

// Compares `actual` bitwise with the rows of `expected` from `first_row` on.
absl::Status VerifyBitwiseEqual(const TestMatrix& actual,
                                const TestMatrix& expected,
                                int64_t first_row = 0);

bool HasKernelStage(const GemmTestbed& testbed, KernelStage stage);

}  // namespace gemmd::harness

#endif  // GEMMD_TESTS_KERNELS_CONFORMANCE_CONFORMANCE_H_
