// Compares the codec with generated protobuf code: both must accept the same
// bytes and agree on their meaning, for every way of splitting them into
// slices.

#include <string>
#include <vector>

#include "common/rpc/codec.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/message.h"
#include "tests/fuzz/require.h"
#include "wire/gemmd.pb.h"
#include "wire/inference.pb.h"

namespace gemmd {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

void ForEachPayload(Message& message, const auto& visit) {
  if (auto* payload = dynamic_cast<Payload*>(&message)) return visit(*payload);
  const auto& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->is_map() || field->message_type() == nullptr) continue;
    if (!field->is_repeated()) {
      ForEachPayload(*reflection.MutableMessage(&message, field), visit);
      continue;
    }
    for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
      ForEachPayload(*reflection.MutableRepeatedMessage(&message, field, i),
                     visit);
    }
  }
}

// Unlike a comparison of fields, comparing the result treats NaN as equal to
// NaN.
std::string SerializeDeterministically(const Message& message) {
  std::string bytes;
  google::protobuf::io::StringOutputStream stream(&bytes);
  google::protobuf::io::CodedOutputStream output(&stream);
  output.SetSerializationDeterministic(true);
  message.SerializeToCodedStream(&output);
  output.Trim();
  return bytes;
}

grpc::ByteBuffer SplitIntoSlices(const std::string& bytes, size_t slice_bytes) {
  std::vector<grpc::Slice> slices = {grpc::Slice()};
  for (size_t offset = 0; offset < bytes.size(); offset += slice_bytes) {
    slices.emplace_back(bytes.substr(offset, slice_bytes));
  }
  return {slices.data(), slices.size()};
}

std::string ReadRange(const SliceBuffer& slice_buffer, ByteRange range) {
  std::string bytes(range.size, '\0');
  slice_buffer.Copy(range, bytes.data());
  return bytes;
}

template <typename Generated, typename Wire>
void CompareWithProtobuf(const std::string& bytes, size_t slice_bytes) {
  Generated expected;
  Wire decoded;
  const absl::StatusOr<SliceBuffer> payloads =
      DecodeMessage(SplitIntoSlices(bytes, slice_bytes), decoded);
  Require(payloads.ok() == expected.ParseFromString(bytes),
          "the codec and protobuf accept the same input");
  if (!payloads.ok()) return;

  Encoder encoder;
  ForEachPayload(decoded, [&](Payload& payload) {
    encoder.AttachPayload(ReadRange(*payloads, GetPayloadRange(payload)),
                          payload);
  });
  const SliceBuffer encoded =
      SliceBuffer::Create(encoder.Encode(decoded)).value();
  Generated actual;
  Require(actual.ParseFromString(ReadRange(encoded, {0, encoded.size()})) &&
              SerializeDeterministically(actual) ==
                  SerializeDeterministically(expected),
          "decoding and encoding preserve the message");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  if (size == 0) return 0;
  const size_t slice_bytes = 1 + static_cast<uint8_t>(data[0]);
  const std::string bytes(data + 1, size - 1);
  CompareWithProtobuf<v1::MatmulStreamRequest, v1::wire::MatmulStreamRequest>(
      bytes, slice_bytes);
  CompareWithProtobuf<v1::MatmulStreamResponse, v1::wire::MatmulStreamResponse>(
      bytes, slice_bytes);
  CompareWithProtobuf<v1::PutWeightRequest, v1::wire::PutWeightRequest>(
      bytes, slice_bytes);
  CompareWithProtobuf<inference::ModelInferRequest,
                      inference::wire::ModelInferRequest>(bytes, slice_bytes);
  return 0;
}

}  // namespace gemmd
