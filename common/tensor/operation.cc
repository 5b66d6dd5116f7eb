#include "common/tensor/operation.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/status_macros.h"

namespace gemmd {
namespace {

using enum OperandId;

template <typename... Args>
absl::Status MakeValidationError(const absl::FormatSpec<Args...>& format,
                                 const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

// The shape of A or B: a batch of matrices of `mn_extent` x `k`.
struct OperandShape {
  absl::Span<const int64_t> batch_dims;
  int64_t mn_extent = 1;  // m or n.
  int64_t k = 0;
  bool is_vector = true;
};

enum class KAxis : uint8_t { kRows, kColumns };

absl::StatusOr<OperandShape> GetOperandShape(absl::string_view field,
                                             const TensorSpec* spec,
                                             KAxis k_axis) {
  if (spec == nullptr) return MakeValidationError("%s is missing", field);
  const absl::Span<const int64_t> dims = spec->dims;
  if (dims.empty()) {
    return MakeValidationError(
        "%s has no dimensions; expected a vector or a matrix", field);
  }
  if (!GetCheckedByteCount(*spec)) {
    return MakeValidationError(
        "%s is %s: a dimension is negative, or the size overflows", field,
        ToString(*spec));
  }
  if (dims.size() == 1) return OperandShape{.k = dims[0]};
  const int64_t row_count = dims[dims.size() - 2];
  return OperandShape{
      .batch_dims = dims.first(dims.size() - 2),
      .mn_extent = k_axis == KAxis::kRows ? dims.back() : row_count,
      .k = k_axis == KAxis::kRows ? row_count : dims.back(),
      .is_vector = false};
}

absl::Status ValidateExtents(const InputSpecs& inputs, const OperandShape& a,
                             const OperandShape& b, const Dims& result_dims) {
  if (a.k != b.k) {
    return MakeValidationError(
        "a %s has k = %d, but b %s has k = %d; correct a shape, or trans_a or "
        "trans_b (a torch.nn.Linear weight needs trans_b)",
        ToString(inputs[kA]->dims), a.k, ToString(inputs[kB]->dims), b.k);
  }
  if (a.k > kMaxK) {
    return MakeValidationError(
        "k is %d, above the limit of %d; split k and sum the results", a.k,
        kMaxK);
  }
  if (!GetCheckedByteCount({DType::kF64, result_dims}) ||
      b.mn_extent > kMaxDimension ||
      GetElementCount(absl::MakeSpan(result_dims)
                          .first(result_dims.size() - (b.is_vector ? 0 : 1))) >
          kMaxDimension) {
    return MakeValidationError(
        "the result would be %s: its size overflows, or it has more than %d "
        "rows or columns; split it into several calls",
        ToString(result_dims), kMaxDimension);
  }
  return absl::OkStatus();
}

// Sets m, n, k, the batch, and the result's dims before top_k is applied.
absl::Status ValidateShapes(const InputSpecs& inputs, Operation& op) {
  MatmulOptions& options = op.options;
  GEMMD_ASSIGN_OR_RETURN(
      const OperandShape a,
      GetOperandShape("a", inputs[kA],
                      options.trans_a ? KAxis::kRows : KAxis::kColumns));
  GEMMD_ASSIGN_OR_RETURN(
      const OperandShape b,
      GetOperandShape("b", inputs[kB],
                      options.trans_b ? KAxis::kColumns : KAxis::kRows));
  std::optional<Dims> dims =
      Broadcast::GetResultDims(a.batch_dims, b.batch_dims);
  if (!dims) {
    return MakeValidationError(
        "the batch dimensions of a %s and b %s are not broadcastable; each "
        "pair must be equal, or one must be 1",
        ToString(inputs[kA]->dims), ToString(inputs[kB]->dims));
  }
  if (!a.is_vector) dims->push_back(a.mn_extent);
  if (!b.is_vector) dims->push_back(b.mn_extent);
  GEMMD_RETURN_IF_ERROR(ValidateExtents(inputs, a, b, *dims));

  options.trans_a &= !a.is_vector;
  options.trans_b &= !b.is_vector;
  op.result.dims = *std::move(dims);
  op.m = a.mn_extent;
  op.n = b.mn_extent;
  op.k = a.k;
  if (GetElementCount(b.batch_dims) == 1 && !options.trans_a) {
    op.m *= GetElementCount(a.batch_dims);
  } else {
    op.batch = Broadcast(a.batch_dims, b.batch_dims);
  }
  return absl::OkStatus();
}

absl::Status ValidateInputDTypes(DType a, DType b, Operation& op) {
  op.dtypes[kA] = op.dtypes[kB] = b;
  op.options.round_a &= a != b;
  if (a == DType::kI32 || b == DType::kI32) {
    return MakeValidationError(
        "%s is int32, which is only an output dtype; use int8 or f64",
        a == DType::kI32 ? "a" : "b");
  }
  const bool can_round = a == DType::kF32 && b != DType::kI8;
  if (a != b && !(can_round && op.options.round_a)) {
    return MakeValidationError(
        "a is %s, but b is %s; convert a to %s%s", GetDTypeName(a),
        GetDTypeName(b), GetDTypeName(b),
        can_round ? ", or set round_a to have the server do so"
                  : " (round_a rounds only f32, to a float type)");
  }
  if (op.options.precision == Precision::kTF32 && b != DType::kF32) {
    return MakeValidationError(
        "precision is tf32, but b is %s; tf32 applies only to f32",
        GetDTypeName(b));
  }
  if (b == DType::kI8 && op.k > kMaxInt8K) {
    return MakeValidationError(
        "k is %d, and int8 accumulation above k = %d could overflow int32; "
        "split k and sum the results",
        op.k, kMaxInt8K);
  }
  return absl::OkStatus();
}

// Returns the valid output dtypes, with the default first.
absl::InlinedVector<DType, 4> GetOutputDTypes(const Operation& op) {
  using enum DType;
  if (op.input_dtype() == kF64) return {kF64};
  if (op.input_dtype() == kF32 || op.options.top_k) return {kF32};
  if (op.input_dtype() == kI8) return {kI32, kF32, kBF16, kF16};
  absl::InlinedVector<DType, 4> types = {op.input_dtype(), kF32};
  if (op.input_dtype() == kF8E4M3) types = {kBF16, kF16, kF32};
  if (op.options.round_a) std::swap(types.front(), types.back());
  return types;
}

absl::Status ValidateOutputDType(Operation& op) {
  const auto types = GetOutputDTypes(op);
  op.result.dtype = op.options.out_dtype.value_or(types.front());
  if (absl::c_linear_search(types, op.result.dtype)) return absl::OkStatus();
  return MakeValidationError(
      "out_dtype is %s, but %s inputs%s produce %s",
      GetDTypeName(op.result.dtype), GetDTypeName(op.input_dtype()),
      op.options.top_k ? " with top_k" : "",
      absl::StrJoin(types, " or ", [](std::string* out, DType type) {
        absl::StrAppend(out, GetDTypeName(type));
      }));
}

// Returns the name of a field that requires an epilogue, or null.
const char* FindEpilogueField(const InputSpecs& inputs, const Operation& op) {
  for (const OperandId id : {kScaleA, kScaleB, kBias, kC}) {
    if (inputs[id] != nullptr) return GetOperandName(id);
  }
  if (op.options.alpha != 1) return "alpha";
  return op.options.activation != Activation::kNone ? "activation" : nullptr;
}

// An epilogue operand may have any float dtype that converts exactly to the
// accumulator's.
absl::Status ValidateEpilogueDType(absl::string_view field, DType dtype,
                                   const Operation& op) {
  using enum DType;
  if (dtype == kBF16 || dtype == kF16 || dtype == kF32) return absl::OkStatus();
  if (dtype == kF64 && op.input_dtype() == kF64) return absl::OkStatus();
  return MakeValidationError(
      "%s is %s, which is incompatible with %s inputs; convert it to %s", field,
      GetDTypeName(dtype), GetDTypeName(op.input_dtype()),
      op.input_dtype() == kF64 ? "f64" : "f32");
}

// The epilogue computes in f32 unless the inputs are f64.
absl::Status ValidateScalarRange(absl::string_view field, double value,
                                 const Operation& op) {
  if (op.input_dtype() == DType::kF64 || !std::isfinite(value) ||
      std::isfinite(static_cast<float>(value))) {
    return absl::OkStatus();
  }
  return MakeValidationError(
      "%s is %g, outside the range of f32; scale it, or use f64 inputs", field,
      value);
}

absl::Status ValidateC(const TensorSpec* c, const Operation& op) {
  const std::optional<double>& beta = op.options.beta;
  if (c == nullptr) {
    if (beta.value_or(0) == 0) return absl::OkStatus();
    return MakeValidationError(
        "beta is %g, but there is no c; send c, or omit beta", *beta);
  }
  if (!beta)
    return MakeValidationError(
        "c is given without beta; set beta, for example to 1");
  if (c->dims != op.result.dims) {
    return MakeValidationError(
        "c is %s, but the result is %s; to broadcast a row, use bias",
        ToString(c->dims), ToString(op.result.dims));
  }
  return ValidateEpilogueDType("c", c->dtype, op);
}

// Returns whether `dims` is [n], optionally with leading dimensions of 1.
bool IsRowVector(const Dims& dims, int64_t n) {
  return dims.empty() ? n == 1
                      : dims.back() == n &&
                            std::all_of(dims.begin(), dims.end() - 1,
                                        [](int64_t dim) { return dim == 1; });
}

absl::Status ValidateBias(const TensorSpec* bias, const Operation& op) {
  if (bias == nullptr) return absl::OkStatus();
  if (!IsRowVector(bias->dims, op.n)) {
    return MakeValidationError(
        "bias is %s, but needs one value for each column: [%d]",
        ToString(bias->dims), op.n);
  }
  return ValidateEpilogueDType("bias", bias->dtype, op);
}

// Accepts any shape with the expected element count: [n, 1] is as common as
// [n].
absl::Status ValidateScale(absl::string_view field, const TensorSpec* scale,
                           int64_t mn_extent, const Operation& op) {
  if (scale == nullptr) return absl::OkStatus();
  if (op.input_dtype() != DType::kF8E4M3 && op.input_dtype() != DType::kI8) {
    return MakeValidationError(
        "%s applies to fp8 and int8 inputs, not %s; use alpha", field,
        GetDTypeName(op.input_dtype()));
  }
  if (!GetCheckedByteCount(*scale) ||
      (GetElementCount(scale->dims) != 1 &&
       GetElementCount(scale->dims) != mn_extent)) {
    return MakeValidationError("%s is %s, but needs 1 value or %d", field,
                               ToString(scale->dims), mn_extent);
  }
  return ValidateEpilogueDType(field, scale->dtype, op);
}

absl::Status ValidateEpilogue(const InputSpecs& inputs, const Operation& op) {
  if (const char* field = FindEpilogueField(inputs, op);
      field != nullptr && op.result.dtype == DType::kI32) {
    return MakeValidationError(
        "%s is set, but an int32 result is the unscaled accumulator; set "
        "out_dtype to "
        "f32, bf16 or f16",
        field);
  }
  GEMMD_RETURN_IF_ERROR(ValidateScalarRange("alpha", op.options.alpha, op));
  GEMMD_RETURN_IF_ERROR(
      ValidateScalarRange("beta", op.options.beta.value_or(0), op));
  GEMMD_RETURN_IF_ERROR(ValidateC(inputs[kC], op));
  GEMMD_RETURN_IF_ERROR(ValidateBias(inputs[kBias], op));
  GEMMD_RETURN_IF_ERROR(
      ValidateScale("scale_a", inputs[kScaleA], op.row_count(), op));
  return ValidateScale("scale_b", inputs[kScaleB], op.n, op);
}

// Sets the result's last dimension to top_k.
absl::Status ValidateTopK(const TensorSpec& b, Operation& op) {
  std::optional<int>& top_k = op.options.top_k;
  if (!top_k) return absl::OkStatus();
  if (*top_k < 1 || *top_k > kMaxTopK) {
    return MakeValidationError("top_k is %d, but must be from 1 to %d", *top_k,
                               kMaxTopK);
  }
  if (b.dims.size() == 1) {
    return MakeValidationError(
        "top_k selects among b's columns, but b is the vector %s; make the "
        "table b and the query a",
        ToString(b.dims));
  }
  top_k = static_cast<int>(std::min<int64_t>(*top_k, op.n));
  op.result.dims.back() = *top_k;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Operation> ValidateOperation(const InputSpecs& inputs,
                                            const MatmulOptions& options) {
  if (options.split_k < 0 || options.split_k > kMaxSplitK) {
    return MakeValidationError(
        "split_k is %d, but must be from 1 to %d, or 0 for automatic selection",
        options.split_k, kMaxSplitK);
  }
  Operation op = {.options = options};
  for (const OperandId id : kOperandIds) {
    if (inputs[id] != nullptr) op.dtypes[id] = inputs[id]->dtype;
  }
  GEMMD_RETURN_IF_ERROR(ValidateShapes(inputs, op));
  GEMMD_RETURN_IF_ERROR(
      ValidateInputDTypes(inputs[kA]->dtype, inputs[kB]->dtype, op));
  GEMMD_RETURN_IF_ERROR(ValidateOutputDType(op));
  GEMMD_RETURN_IF_ERROR(ValidateEpilogue(inputs, op));
  GEMMD_RETURN_IF_ERROR(ValidateTopK(*inputs[kB], op));
  return op;
}

}  // namespace gemmd
