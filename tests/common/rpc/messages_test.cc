#include "common/rpc/messages.h"

#include "common/rpc/status.h"
#include "gmock/gmock.h"

namespace gemmd {
namespace {

using testing::HasSubstr;

TEST(Messages, EachDTypeMapsToItsProtoValue) {
  const std::pair<DType, v1::Dtype> kPairs[] = {
      {DType::kBF16, v1::DTYPE_BF16},      {DType::kF16, v1::DTYPE_F16},
      {DType::kF32, v1::DTYPE_F32},        {DType::kF64, v1::DTYPE_F64},
      {DType::kF8E4M3, v1::DTYPE_F8_E4M3}, {DType::kI8, v1::DTYPE_I8},
      {DType::kI32, v1::DTYPE_I32}};
  for (const auto& [dtype, proto_dtype] : kPairs) {
    EXPECT_EQ(ToProto(dtype), proto_dtype);
    EXPECT_EQ(ReadSpec("a", proto_dtype, {}).value().dtype, dtype);
  }
}

TEST(Messages, InvalidTensorErrorNamesItsField) {
  const struct {
    int dtype;
    std::vector<int64_t> dims;
    const char* message;
  } kTestCases[] = {
      {0, {1}, "a.dtype is 0"},
      {99, {1}, "a.dtype is 99"},
      {v1::DTYPE_F32, {-1}, "a.dims is [-1]"},
      {v1::DTYPE_F32, {INT64_MAX, 2}, "overflows"},
      {v1::DTYPE_F32, std::vector<int64_t>(33, 1), "a.dims has 33 entries"},
      {v1::DTYPE_F32, {2, 3}, "a.data has 0 bytes, but f32[2, 3] needs 24"}};
  for (const auto& test_case : kTestCases) {
    v1::wire::Tensor tensor;
    tensor.set_dtype(static_cast<v1::Dtype>(test_case.dtype));
    tensor.mutable_dims()->Assign(test_case.dims.begin(), test_case.dims.end());
    const absl::Status status = ReadTensor("a", tensor).status();
    EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
    EXPECT_THAT(status.ToString(), HasSubstr(test_case.message));
  }
}

TEST(Messages, AbsentAlphaIsOneAndExplicitZeroIsZero) {
  v1::MatmulRequest request;
  EXPECT_EQ(ReadOptions(request).value().alpha, 1);
  WriteOptions({.alpha = 0}, request);
  EXPECT_EQ(ReadOptions(request).value().alpha, 0);
}

TEST(Status, StreamReplyPreservesRetryDelay) {
  const absl::Status rejection = AttachRetryDelay(
      absl::ResourceExhaustedError("full"), absl::Milliseconds(7));
  v1::StreamReply reply;
  WriteStatus(rejection, reply);
  EXPECT_EQ(reply.retry_after_micros(), 7000);
  EXPECT_EQ(ReadStatus(reply), rejection);
}

}  // namespace
}  // namespace gemmd
