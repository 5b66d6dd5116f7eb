// Parses and serializes protobuf messages without copying their tensor data.
//
// The build derives a wire message, such as v1::wire::Tensor, from each message
// that contains a `bytes` field (cmake/WireProto.cmake). There the field has
// the type Payload, so code that treats it as the data does not compile. The
// codec converts between the two encodings, and protobuf parses everything
// else, so its rules for repeated, merged and unknown fields apply unchanged.
//
//   v1::wire::MatmulRequest request;
//   GEMMD_ASSIGN_OR_RETURN(const SliceBuffer payloads,
//                          DecodeMessage(buffer, request));
//   payloads.Copy(GetPayloadRange(request.a().data()), destination);
//
//   Encoder encoder;
//   encoder.AttachPayload(MakeSharedSlice(d, size, owner),
//                         *response.mutable_d()->mutable_data());
//   grpc::ByteBuffer buffer = encoder.Encode(response);

#ifndef GEMMD_COMMON_RPC_CODEC_H_
#define GEMMD_COMMON_RPC_CODEC_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "common/rpc/slice_buffer.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/slice.h"
#include "wire/payload.pb.h"

namespace gemmd {

// Parsed fields take many times the memory of their encoding.
inline constexpr int64_t kMaxFieldBytes = 1 << 20;

// Parses `buffer` into `message`, and returns the bytes that hold its payloads.
//
// InvalidArgument: `buffer` is not such a message, or has more than
//                  `max_field_bytes` outside its payloads.
absl::StatusOr<SliceBuffer> DecodeMessage(
    const grpc::ByteBuffer& buffer, google::protobuf::Message& message,
    int64_t max_field_bytes = kMaxFieldBytes);

// Returns the range of `payload` within the result of DecodeMessage().
inline ByteRange GetPayloadRange(const Payload& payload) {
  return {payload.position(), payload.size()};
}

// Returns a slice that points at `data`. It holds `owner` until gRPC has sent
// or discarded the slice, and releases it on any thread, possibly inside a gRPC
// call.
grpc::Slice MakeSharedSlice(const void* data, int64_t size,
                            std::shared_ptr<const void> owner);

// Collects the payloads of one message at a time. Not thread-safe.
class Encoder {
 public:
  // Makes `contents` the value of `field` in the next encoded message.
  void AttachPayload(grpc::Slice contents, Payload& field);

  // The total size of the payloads attached since the last Encode().
  int64_t attached_bytes() const { return attached_bytes_; }

  // Returns the encoding of `message`, which must be under 2 GiB, and releases
  // the payloads. Each Payload field is empty or was set by AttachPayload().
  grpc::ByteBuffer Encode(const google::protobuf::Message& message);
  std::vector<grpc::Slice> EncodeToSlices(
      const google::protobuf::Message& message);

 private:
  std::vector<grpc::Slice> payloads_;
  int64_t attached_bytes_ = 0;
};

}  // namespace gemmd

#endif  // GEMMD_COMMON_RPC_CODEC_H_
