#include "kernels/cuda/sm90/tensor_map.h"

#include <cudaTypedefs.h>

#include "absl/strings/str_format.h"
#include "common/base/status_macros.h"
#include "kernels/cuda/runtime/cuda_api.h"

namespace gemmd::cuda::sm90 {
namespace {

using EncodeFunction = PFN_cuTensorMapEncodeTiled_v12000;

// Resolved at run time: linking libcuda would prevent the program from starting
// without a driver.
absl::StatusOr<EncodeFunction> GetEncodeFunction() {
  void* function = nullptr;
  GEMMD_RETURN_IF_ERROR(CheckCudaError(
      cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function,
                                       12000, cudaEnableDefault),
      "resolve cuTensorMapEncodeTiled in the driver"));
  return reinterpret_cast<EncodeFunction>(function);
}

CUtensorMapDataType GetDataType(const TensorMapParams& params) {
  if (params.rounds_to_tf32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  if (params.element_bytes == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  if (params.element_bytes == 8) return CU_TENSOR_MAP_DATA_TYPE_UINT64;
  return params.element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                   : CU_TENSOR_MAP_DATA_TYPE_UINT32;
}

CUtensorMapSwizzle GetSwizzleMode(int row_bytes) {
  if (row_bytes == 128) return CU_TENSOR_MAP_SWIZZLE_128B;
  return row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                         : CU_TENSOR_MAP_SWIZZLE_32B;
}

}  // namespace

absl::StatusOr<CUtensorMap> EncodeTensorMap(const TensorMapParams& params,
                                            Extent box) {
  static const absl::StatusOr<EncodeFunction> encode = GetEncodeFunction();
  if (!encode.ok()) return encode.status();

  const int64_t sizes[] = {params.col_count, params.row_count,
                           params.batch_count};
  const int64_t strides[] = {params.row_stride_bytes,
                             params.batch_stride_bytes};
  const int32_t box_sizes[] = {box.n, box.m, 1};
  const cuuint32_t element_strides[] = {1, 1, 1};
  CUtensorMap tensor_map;
  const CUresult result = (*encode)(
      &tensor_map, GetDataType(params), 3, const_cast<void*>(params.data),
      reinterpret_cast<const cuuint64_t*>(sizes),
      reinterpret_cast<const cuuint64_t*>(strides),
      reinterpret_cast<const cuuint32_t*>(box_sizes), element_strides,
      CU_TENSOR_MAP_INTERLEAVE_NONE,
      GetSwizzleMode(box.n * params.element_bytes),
      CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result == CUDA_SUCCESS) return tensor_map;
  return absl::InternalError(absl::StrFormat(
      "cuTensorMapEncodeTiled failed for a tensor of %d x %d x %d with error "
      "%d",
      params.batch_count, params.row_count, params.col_count, result));
}

}  // namespace gemmd::cuda::sm90
