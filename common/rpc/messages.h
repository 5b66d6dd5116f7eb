// Converts between gemmd.v1 messages and the types of common/tensor.

#ifndef GEMMD_COMMON_RPC_MESSAGES_H_
#define GEMMD_COMMON_RPC_MESSAGES_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "common/tensor/options.h"
#include "common/tensor/tensor.h"
#include "wire/gemmd.pb.h"

namespace gemmd {

// The size of an upload's chunks, and the recommended chunk size for a weight.
inline constexpr int64_t kChunkBytes = 1 << 20;

// The limit of NumPy 1.
inline constexpr int kMaxRank = 32;

v1::Dtype ToProto(DType dtype);

// Sets the `dtype` and `dims` of any message that has them.
template <typename Message>
void WriteSpec(const TensorSpec& spec, Message& message) {
  message.set_dtype(ToProto(spec.dtype));
  message.mutable_dims()->Assign(spec.dims.begin(), spec.dims.end());
}

// `Request` is v1::MatmulRequest or its wire message.
template <typename Request>
void WriteOptions(const MatmulOptions& options, Request& request);

// The readers fail with InvalidArgument. `field` names the message in the
// error, as in "a".

// The result has passed GetCheckedByteCount().
absl::StatusOr<TensorSpec> ReadSpec(absl::string_view field, v1::Dtype dtype,
                                    absl::Span<const int64_t> dims);

// Reads the `dtype` and `dims` of any message that has them.
template <typename Message>
absl::StatusOr<TensorSpec> ReadSpec(absl::string_view field,
                                    const Message& message) {
  return ReadSpec(field, message.dtype(), message.dims());
}

// Returns the spec of a decoded tensor, if its payload has the matching size.
absl::StatusOr<TensorSpec> ReadTensor(absl::string_view field,
                                      const v1::wire::Tensor& tensor);

// Checks the enums, and leaves the rest to ValidateOperation().
template <typename Request>
absl::StatusOr<MatmulOptions> ReadOptions(const Request& request);

}  // namespace gemmd

#endif  // GEMMD_COMMON_RPC_MESSAGES_H_
