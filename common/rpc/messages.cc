#include "common/rpc/messages.h"

#include "absl/strings/str_format.h"
#include "common/base/status_macros.h"
#include "common/rpc/codec.h"

namespace gemmd {
namespace {

// Each enum has the order of its proto, where a Dtype starts at 1.
static_assert(static_cast<int>(DType::kI32) + 1 == v1::DTYPE_I32);
static_assert(static_cast<int>(Activation::kSilu) == v1::ACTIVATION_SILU);
static_assert(static_cast<int>(Precision::kTF32) == v1::PRECISION_TF32);

DType FromProto(v1::Dtype dtype) { return static_cast<DType>(dtype - 1); }

absl::Status MakeUnknownEnumError(absl::string_view field, int value,
                                  absl::string_view type) {
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s is %d; set it to a value of gemmd.v1.%s", field, value, type));
}

}  // namespace

v1::Dtype ToProto(DType dtype) {
  return static_cast<v1::Dtype>(static_cast<int>(dtype) + 1);
}

template <typename Request>
void WriteOptions(const MatmulOptions& options, Request& request) {
  request.set_trans_a(options.trans_a);
  request.set_trans_b(options.trans_b);
  if (options.alpha != 1) request.set_alpha(options.alpha);
  if (options.beta) request.set_beta(*options.beta);
  request.set_activation(static_cast<v1::Activation>(options.activation));
  if (options.out_dtype) request.set_out_dtype(ToProto(*options.out_dtype));
  request.set_precision(static_cast<v1::Precision>(options.precision));
  request.set_split_k(options.split_k);
  request.set_round_a(options.round_a);
  if (options.top_k) request.set_top_k(*options.top_k);
}

absl::StatusOr<TensorSpec> ReadSpec(absl::string_view field, v1::Dtype dtype,
                                    absl::Span<const int64_t> dims) {
  if (dtype == v1::DTYPE_UNSPECIFIED || !v1::Dtype_IsValid(dtype)) {
    return MakeUnknownEnumError(absl::StrFormat("%s.dtype", field), dtype,
                                "Dtype, such as DTYPE_F32");
  }
  if (dims.size() > kMaxRank) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s.dims has %d entries, but the limit is %d", field,
                        dims.size(), kMaxRank));
  }
  TensorSpec spec = {FromProto(dtype), Dims(dims.begin(), dims.end())};
  if (!GetCheckedByteCount(spec)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s.dims is %s, which is negative or overflows; correct the shape",
        field, ToString(dims)));
  }
  return spec;
}

absl::StatusOr<TensorSpec> ReadTensor(absl::string_view field,
                                      const v1::wire::Tensor& tensor) {
  GEMMD_ASSIGN_OR_RETURN(TensorSpec spec, ReadSpec(field, tensor));
  const int64_t size = GetPayloadRange(tensor.data()).size;
  if (size == GetByteCount(spec)) return spec;
  return absl::InvalidArgumentError(
      absl::StrFormat("%s.data has %d bytes, but %s needs %d; send contiguous "
                      "rows, or correct the dims or dtype",
                      field, size, ToString(spec), GetByteCount(spec)));
}

template <typename Request>
absl::StatusOr<MatmulOptions> ReadOptions(const Request& request) {
  if (!v1::Activation_IsValid(request.activation())) {
    return MakeUnknownEnumError("activation", request.activation(),
                                "Activation");
  }
  if (!v1::Precision_IsValid(request.precision())) {
    return MakeUnknownEnumError("precision", request.precision(), "Precision");
  }
  if (!v1::Dtype_IsValid(request.out_dtype())) {
    return MakeUnknownEnumError("out_dtype", request.out_dtype(), "Dtype");
  }
  MatmulOptions options = {
      .trans_a = request.trans_a(),
      .trans_b = request.trans_b(),
      .activation = static_cast<Activation>(request.activation()),
      .precision = static_cast<Precision>(request.precision()),
      .split_k = request.split_k(),
      .round_a = request.round_a()};
  if (request.has_alpha()) options.alpha = request.alpha();
  if (request.has_beta()) options.beta = request.beta();
  if (request.has_top_k()) options.top_k = request.top_k();
  if (request.out_dtype() != v1::DTYPE_UNSPECIFIED) {
    options.out_dtype = FromProto(request.out_dtype());
  }
  return options;
}

template void WriteOptions(const MatmulOptions&, v1::MatmulRequest&);
template void WriteOptions(const MatmulOptions&, v1::wire::MatmulRequest&);
template absl::StatusOr<MatmulOptions> ReadOptions(const v1::MatmulRequest&);
template absl::StatusOr<MatmulOptions> ReadOptions(
    const v1::wire::MatmulRequest&);

}  // namespace gemmd
