#include "benchmarks/kernels/cublaslt_gemm.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "common/base/status_macros.h"
#include "kernels/cuda/runtime/cuda_api.h"

namespace gemmd::bench {
namespace {

constexpr size_t kWorkspaceBytes = kDefaultWorkspaceBytes;

absl::Status ConvertCublasStatus(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("cuBLASLt: ", cublasLtGetStatusString(status)));
}

// Calls `create`, which returns a handle through its first argument, and
// transfers that handle to `owner`.
absl::Status CreateHandle(auto& owner, auto create, auto... arguments) {
  decltype(owner.get()) handle = nullptr;
  GEMMD_RETURN_IF_ERROR(ConvertCublasStatus(create(&handle, arguments...)));
  owner.reset(handle);
  return absl::OkStatus();
}

absl::Status SetAttribute(auto& owner, auto set_attribute, auto attribute,
                          const auto& value) {
  return ConvertCublasStatus(
      set_attribute(owner.get(), attribute, &value, sizeof(value)));
}

cudaDataType_t GetCudaDataType(DType dtype) {
  constexpr std::array kCudaTypeByDType = {
      CUDA_R_16BF,    CUDA_R_16F, CUDA_R_32F, CUDA_R_64F,
      CUDA_R_8F_E4M3, CUDA_R_8I,  CUDA_R_32I};
  return kCudaTypeByDType[static_cast<int>(dtype)];
}

cublasComputeType_t GetComputeType(const Shape& shape) {
  if (shape.dtype == DType::kF64) return CUBLAS_COMPUTE_64F;
  if (shape.dtype == DType::kI8) return CUBLAS_COMPUTE_32I;
  return shape.precision == Precision::kTF32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                             : CUBLAS_COMPUTE_32F;
}

}  // namespace

absl::StatusOr<CublasLtGemm> CublasLtGemm::Create(const Shape& shape) {
  CublasLtGemm gemm;
  GEMMD_ASSIGN_OR_RETURN(
      gemm.workspace_,
      cuda::AllocateBuffer(MemorySpace::kDevice, kWorkspaceBytes));
  GEMMD_RETURN_IF_ERROR(CreateHandle(gemm.handle_, cublasLtCreate));
  GEMMD_RETURN_IF_ERROR(gemm.CreateDescriptors(shape));
  GEMMD_RETURN_IF_ERROR(gemm.FindAlgorithms());
  return gemm;
}

// cuBLASLt is column-major, so it computes D^T = op(B)^T * op(A)^T.
absl::Status CublasLtGemm::CreateDescriptors(const Shape& shape) {
  if (shape.dtype == DType::kF64) scale_type_ = CUDA_R_64F;
  if (shape.dtype == DType::kI8) scale_type_ = CUDA_R_32I;
  GEMMD_RETURN_IF_ERROR(CreateHandle(matmul_descriptor_,
                                     cublasLtMatmulDescCreate,
                                     GetComputeType(shape), scale_type_));
  for (const auto& [attribute, is_transposed] :
       {std::pair(CUBLASLT_MATMUL_DESC_TRANSA, shape.trans_b),
        std::pair(CUBLASLT_MATMUL_DESC_TRANSB, shape.trans_a)}) {
    GEMMD_RETURN_IF_ERROR(
        SetAttribute(matmul_descriptor_, cublasLtMatmulDescSetAttribute,
                     attribute, is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N));
  }
  const auto create_layout = [&](auto& layout, DType dtype,
                                 int64_t element_count, int64_t column_count) {
    GEMMD_RETURN_IF_ERROR(
        CreateHandle(layout, cublasLtMatrixLayoutCreate, GetCudaDataType(dtype),
                     column_count, element_count / column_count, column_count));
    if (shape.batch_count == 1) return absl::OkStatus();
    GEMMD_RETURN_IF_ERROR(
        SetAttribute(layout, cublasLtMatrixLayoutSetAttribute,
                     CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                     static_cast<int32_t>(shape.batch_count)));
    return SetAttribute(layout, cublasLtMatrixLayoutSetAttribute,
                        CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                        element_count);
  };
  GEMMD_RETURN_IF_ERROR(create_layout(a_layout_, shape.dtype, shape.m * shape.k,
                                      shape.trans_a ? shape.m : shape.k));
  GEMMD_RETURN_IF_ERROR(create_layout(b_layout_, shape.dtype, shape.n * shape.k,
                                      shape.trans_b ? shape.k : shape.n));
  return create_layout(d_layout_, shape.out_dtype(), shape.m * shape.n,
                       shape.n);
}

absl::Status CublasLtGemm::FindAlgorithms() {
  UniqueHandle<cublasLtMatmulPreferenceOpaque_t> preference(
      nullptr, cublasLtMatmulPreferenceDestroy);
  GEMMD_RETURN_IF_ERROR(
      CreateHandle(preference, cublasLtMatmulPreferenceCreate));
  GEMMD_RETURN_IF_ERROR(
      SetAttribute(preference, cublasLtMatmulPreferenceSetAttribute,
                   CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes));
  std::array<cublasLtMatmulHeuristicResult_t, 8> heuristic_results;
  int result_count = 0;
  GEMMD_RETURN_IF_ERROR(ConvertCublasStatus(cublasLtMatmulAlgoGetHeuristic(
      handle_.get(), matmul_descriptor_.get(), b_layout_.get(), a_layout_.get(),
      d_layout_.get(), d_layout_.get(), preference.get(),
      heuristic_results.size(), heuristic_results.data(), &result_count)));
  for (int i = 0; i < result_count; ++i) {
    algorithms_.push_back(heuristic_results[i].algo);
  }
  return absl::OkStatus();
}

absl::Status CublasLtGemm::LaunchGemm(const cublasLtMatmulAlgo_t& algorithm,
                                      OperandPointers pointers,
                                      cudaStream_t stream) const {
  static constexpr float kFloatOne = 1;
  static constexpr double kDoubleOne = 1;
  static constexpr int32_t kIntegerOne = 1;
  static constexpr int64_t kZero = 0;  // Valid for every scale type.
  const void* alpha = &kFloatOne;
  if (scale_type_ == CUDA_R_64F) alpha = &kDoubleOne;
  if (scale_type_ == CUDA_R_32I) alpha = &kIntegerOne;
  return ConvertCublasStatus(
      cublasLtMatmul(handle_.get(), matmul_descriptor_.get(), alpha, pointers.b,
                     b_layout_.get(), pointers.a, a_layout_.get(), &kZero,
                     pointers.d, d_layout_.get(), pointers.d, d_layout_.get(),
                     &algorithm, workspace_.get(), kWorkspaceBytes, stream));
}

}  // namespace gemmd::bench
