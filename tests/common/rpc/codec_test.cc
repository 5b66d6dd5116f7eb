#include "common/rpc/codec.h"

#include <random>
#include <string>
#include <type_traits>

#include "gmock/gmock.h"
#include "wire/gemmd.pb.h"

namespace gemmd {
namespace {

using testing::HasSubstr;

static_assert(!std::is_convertible_v<decltype(v1::wire::Tensor().data()),
                                     const std::string&>,
              "a decoded payload must not be readable as its contents");

// Splits `bytes` into slices of 1 to `max_slice_bytes` bytes.
grpc::ByteBuffer SplitIntoSlices(const std::string& bytes,
                                 size_t max_slice_bytes, std::mt19937& random) {
  std::vector<grpc::Slice> slices(1);
  for (size_t offset = 0; offset < bytes.size();
       offset += slices.back().size()) {
    slices.emplace_back(bytes.substr(offset, 1 + random() % max_slice_bytes));
  }
  return {slices.data(), slices.size()};
}

grpc::ByteBuffer MakeBuffer(const std::string& bytes) {
  const grpc::Slice slice(bytes);
  return {&slice, 1};
}

std::string ReadRange(const SliceBuffer& slice_buffer, ByteRange range) {
  std::string bytes(range.size, '\0');
  slice_buffer.Copy(range, bytes.data());
  return bytes;
}

std::string FlattenBuffer(const grpc::ByteBuffer& buffer) {
  const SliceBuffer slice_buffer = SliceBuffer::Create(buffer).value();
  return ReadRange(slice_buffer, {0, slice_buffer.size()});
}

// Visits each tensor that MakeRandomRequest() may set.
void ForEachTensor(auto& request, const auto& visit) {
  if (request.has_a()) visit(*request.mutable_a());
  if (request.b().has_tensor()) visit(*request.mutable_b()->mutable_tensor());
}

v1::MatmulRequest MakeRandomRequest(std::mt19937& random) {
  v1::MatmulRequest request;
  if (random() % 2 == 0) request.mutable_a()->add_dims(random() % 1000);
  if (random() % 2 == 0) request.mutable_b()->mutable_tensor()->add_dims(1);
  if (random() % 4 == 0) request.mutable_b()->mutable_weight()->set_name("w");
  if (random() % 2 == 0) request.set_alpha(static_cast<double>(random()));
  ForEachTensor(request, [&](v1::Tensor& tensor) {
    std::string data((random() % 40'000) >> (random() % 17), '\0');
    for (char& byte : data) byte = static_cast<char>(random());
    tensor.set_data(data);
  });
  return request;
}

TEST(Codec, RoundTripMatchesProtobufWithMergedAndUnknownFields) {
  // Field 1 with the wrong wire type, then 100 as bytes and 101 as a group.
  const std::string unknown = "\x08\x01\xa2\x06\x02hi\xab\x06\x0a\x01x\xac\x06";
  std::mt19937 random(1);
  Encoder encoder;
  for (int iteration = 0; iteration < 300; ++iteration) {
    const std::string bytes = MakeRandomRequest(random).SerializeAsString() +
                              (iteration % 2 == 0 ? unknown : "") +
                              MakeRandomRequest(random).SerializeAsString();
    v1::MatmulRequest expected;
    ASSERT_TRUE(expected.ParseFromString(bytes));

    v1::wire::MatmulRequest decoded;
    const auto payloads =
        DecodeMessage(SplitIntoSlices(bytes, 1 + iteration, random), decoded);
    ASSERT_TRUE(payloads.ok()) << payloads.status();
    ForEachTensor(decoded, [&](v1::wire::Tensor& tensor) {
      if (!tensor.has_data()) return;
      encoder.AttachPayload(
          ReadRange(*payloads, GetPayloadRange(tensor.data())),
          *tensor.mutable_data());
    });

    ASSERT_EQ(FlattenBuffer(encoder.Encode(decoded)),
              expected.SerializeAsString());
  }
}

TEST(Codec, EncodesPayloadsOfRepeatedMessagesLikeProtobuf) {
  v1::MatmulStreamRequest expected;
  v1::wire::MatmulStreamRequest message;
  Encoder encoder;
  for (const size_t size : {1, 127, 128, 1023, 1024, 16384}) {
    const std::string data(size, static_cast<char>(size));
    expected.add_calls()->mutable_upload_chunk()->set_data(data);
    encoder.AttachPayload(
        data, *message.add_calls()->mutable_upload_chunk()->mutable_data());
  }

  EXPECT_EQ(FlattenBuffer(encoder.Encode(message)),
            expected.SerializeAsString());
}

TEST(Codec, EmptyPayloadOverridesEarlierOccurrence) {
  v1::wire::Tensor tensor;

  ASSERT_TRUE(
      DecodeMessage(MakeBuffer({"\x1a\x02xy\x1a\x00", 6}), tensor).ok());

  EXPECT_EQ(GetPayloadRange(tensor.data()).size, 0);
}

TEST(Codec, DecodesBytesOfOrdinaryMessageAsTheirContents) {
  v1::Tensor tensor;

  ASSERT_TRUE(DecodeMessage(MakeBuffer("\x1a\x02xy"), tensor).ok());

  EXPECT_EQ(tensor.data(), "xy");
}

TEST(Codec, RejectsSameTruncationsAsProtobuf) {
  v1::MatmulRequest request;
  request.mutable_a()->set_data(std::string(200, 'a'));
  request.mutable_b()->mutable_tensor()->set_data("b");
  request.set_alpha(2);
  const std::string bytes = request.SerializeAsString();
  for (size_t size = 0; size <= bytes.size(); ++size) {
    v1::wire::MatmulRequest decoded;
    EXPECT_EQ(DecodeMessage(MakeBuffer(bytes.substr(0, size)), decoded).ok(),
              request.ParseFromString(bytes.substr(0, size)))
        << size;
  }
}

TEST(Codec, LimitsFieldBytesButNotPayloadBytes) {
  v1::MatmulRequest request;
  const auto decode_request = [&] {
    v1::wire::MatmulRequest decoded;
    return DecodeMessage(MakeBuffer(request.SerializeAsString()), decoded)
        .status();
  };
  request.mutable_a()->set_data(std::string(2 * kMaxFieldBytes, 'a'));
  EXPECT_EQ(decode_request(), absl::OkStatus());

  request.mutable_a()->mutable_dims()->Resize(kMaxFieldBytes, 1);
  EXPECT_THAT(decode_request().ToString(),
              HasSubstr("apart from its tensor data"));
}

TEST(Codec, SharesLargePayloadUntilBufferIsDestroyed) {
  const auto data = std::make_shared<std::string>(4096, 'd');
  Encoder encoder;
  v1::wire::Tensor tensor;
  encoder.AttachPayload(MakeSharedSlice(data->data(), 4096, data),
                        *tensor.mutable_data());
  grpc::ByteBuffer buffer = encoder.Encode(tensor);

  data->back() = '!';
  EXPECT_EQ(FlattenBuffer(buffer).back(), '!');
  EXPECT_EQ(data.use_count(), 2);
  buffer.Clear();
  EXPECT_EQ(data.use_count(), 1);
}

}  // namespace
}  // namespace gemmd
