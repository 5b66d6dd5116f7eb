// The validated shapes, dtypes and options of one matmul.

#ifndef GEMMD_COMMON_TENSOR_OPERATION_H_
#define GEMMD_COMMON_TENSOR_OPERATION_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "common/tensor/broadcast.h"
#include "common/tensor/operands.h"
#include "common/tensor/options.h"
#include "common/tensor/tensor.h"

namespace gemmd {

// The largest k for which an int8 dot product, at most 128 * 128 * k, fits
// int32.
inline constexpr int64_t kMaxInt8K = (int64_t{1} << 17) - 1;

// Non-owning pointers to the specs of a matmul's inputs. Null means absent.
using InputSpecs = OperandArray<const TensorSpec*>;

// `batch.count()` GEMMs of op(A), m x k, and op(B), k x n. If B is a single
// matrix and A is not transposed, the batch dimensions are folded into m. No
// byte count derived from these fields overflows.
struct Operation {
  // The dtype in which kernels read each operand, so A's is that after
  // `round_a`.
  OperandArray<DType> dtypes;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  Broadcast batch;

  // As requested, except that a vector is never transposed, `round_a` is set
  // only if it changes A's type, and `top_k` is at most n.
  MatmulOptions options;

  // Of D, or with `top_k` of the scores. The indices have the same dims.
  TensorSpec result;

  // The dtype that A and B share.
  DType input_dtype() const { return dtypes[OperandId::kB]; }

  int64_t row_count() const { return batch.count() * m; }
  int64_t result_column_count() const { return options.top_k.value_or(n); }
  // k = 0 counts as 1, because the epilogue still writes every element.
  double flops() const {
    return 2 * static_cast<double>(row_count() * n) *
           static_cast<double>(k > 0 ? k : 1);
  }
};

// Validates shapes as numpy.matmul does, then types and options. The result's
// type defaults to the inputs', but to bf16 for fp8, to int32 for int8, and to
// f32 with `top_k` or when an f32 A is narrowed.
//
// InvalidArgument: the message names the field, its value and the fix.
absl::StatusOr<Operation> ValidateOperation(const InputSpecs& inputs,
                                            const MatmulOptions& options);

}  // namespace gemmd

#endif  // GEMMD_COMMON_TENSOR_OPERATION_H_
