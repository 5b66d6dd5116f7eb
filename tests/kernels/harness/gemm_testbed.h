// Allocates, runs and verifies one GemmTestCase on one backend.

#ifndef GEMMD_TESTS_KERNELS_HARNESS_GEMM_TESTBED_H_
#define GEMMD_TESTS_KERNELS_HARNESS_GEMM_TESTBED_H_

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "absl/status/status.h"
#include "kernels/backend.h"
#include "tests/kernels/harness/gemm_test_case.h"
#include "tests/kernels/harness/test_matrix.h"

namespace gemmd::harness {

class GemmTestbed {
 public:
  // The matrices of one problem. Absent ones are null.
  struct Matrices {
    TestMatrix* a = nullptr;
    TestMatrix* b = nullptr;  // Row j is column j of op(B).
    TestMatrix* c = nullptr;
    TestMatrix* bias = nullptr;
    TestMatrix* scale_a = nullptr;
    TestMatrix* scale_b = nullptr;
    TestMatrix* d = nullptr;
    TestMatrix* indices = nullptr;
  };

  // Fills the inputs, which a test may modify before RunGemm().
  GemmTestbed(Backend& backend, GemmTestCase test_case);

  const GemmTestCase& test_case() const { return test_case_; }
  const Matrices& GetMatrices(size_t index = 0) const {
    return problem_matrices_[index];
  }

  // Copies all matrices to the backend, runs the GEMMs, and copies them back.
  // Fails if an input or a guard changed, or an output element was not written.
  absl::Status RunGemm(Stream& stream);

  // Verifies the last run's output against the reference. Requires top_k == 0.
  absl::Status VerifyOutput() const;

  // The kernels that the last run's LaunchGemm() launched.
  const std::vector<KernelTime>& kernel_times() const { return kernel_times_; }

  // Return problem `index`, addressing the host matrices or the backend's
  // buffers from the last run.
  Problem GetHostProblem(size_t index = 0) const;
  Problem GetBackendProblem(size_t index = 0) const;

 private:
  enum class Role : uint8_t { kInput, kOutput };
  enum class AddressSpace : uint8_t { kHost, kBackend };

  struct BackendCopy {
    Role role;
    MemorySpace memory;
    Buffer buffer{nullptr, nullptr};
    Buffer packed_buffer{nullptr, nullptr};  // Starts with guard bytes.
  };

  TestMatrix* AddMatrix(MatrixSpec matrix_spec, const StorageSpec& storage,
                        Role role);
  Matrices MakeMatrices(const ProblemSpec& spec);
  Problem MakeProblem(size_t index, AddressSpace address_space) const;
  absl::Status UploadMatrix(Stream& stream, TestMatrix& matrix);
  absl::Status PrepackWeight(Stream& stream, const TestMatrix& b);
  absl::Status DownloadMatrix(Stream& stream, TestMatrix& matrix);

  Backend& backend_;
  GemmTestCase test_case_;
  std::deque<TestMatrix> matrices_;
  std::map<const TestMatrix*, BackendCopy> backend_copies_;
  std::map<int, TestMatrix*> weights_;
  std::vector<Matrices> problem_matrices_;
  std::vector<KernelTime> kernel_times_;
};

}  // namespace gemmd::harness

#endif  // GEMMD_TESTS_KERNELS_HARNESS_GEMM_TESTBED_H_
