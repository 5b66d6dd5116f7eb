// The cuBLASLt descriptors and algorithms for one GEMM shape.

#ifndef GEMMD_BENCHMARKS_KERNELS_CUBLASLT_GEMM_H_
#define GEMMD_BENCHMARKS_KERNELS_CUBLASLT_GEMM_H_

#include <cublasLt.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "benchmarks/kernels/shape.h"
#include "kernels/backend.h"

namespace gemmd::bench {

class CublasLtGemm {
 public:
  // Device addresses of contiguous row-major batches with the shape's extents.
  struct OperandPointers {
    const void* a;
    const void* b;
    void* d;
  };

  static absl::StatusOr<CublasLtGemm> Create(const Shape& shape);

  // The best algorithms by cuBLASLt's heuristic; at most eight.
  const std::vector<cublasLtMatmulAlgo_t>& algorithms() const {
    return algorithms_;
  }

  absl::Status LaunchGemm(const cublasLtMatmulAlgo_t& algorithm,
                          OperandPointers pointers, cudaStream_t stream) const;

 private:
  template <typename T>
  using UniqueHandle = std::unique_ptr<T, cublasStatus_t (*)(T*)>;

  absl::Status CreateDescriptors(const Shape& shape);
  absl::Status FindAlgorithms();

  cudaDataType_t scale_type_ = CUDA_R_32F;
  Buffer workspace_{nullptr, nullptr};
  UniqueHandle<cublasLtContext> handle_{nullptr, cublasLtDestroy};
  UniqueHandle<cublasLtMatmulDescOpaque_t> matmul_descriptor_{
      nullptr, cublasLtMatmulDescDestroy};
  UniqueHandle<cublasLtMatrixLayoutOpaque_t> a_layout_{
      nullptr, cublasLtMatrixLayoutDestroy};
  UniqueHandle<cublasLtMatrixLayoutOpaque_t> b_layout_{
      nullptr, cublasLtMatrixLayoutDestroy};
  UniqueHandle<cublasLtMatrixLayoutOpaque_t> d_layout_{
      nullptr, cublasLtMatrixLayoutDestroy};
  std::vector<cublasLtMatmulAlgo_t> algorithms_;
};

}  // namespace gemmd::bench

#endif  // GEMMD_BENCHMARKS_KERNELS_CUBLASLT_GEMM_H_
