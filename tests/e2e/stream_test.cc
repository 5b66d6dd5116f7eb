// Tests of MatmulStream: coalesced calls, uploads and stream shutdown.

#include "absl/strings/str_cat.h"
#include "common/rpc/messages.h"
#include "tests/support/assertions.h"

namespace gemmd::e2e {
namespace {

using enum DType;
using enum absl::StatusCode;

const std::string kUploadKey(32, 'k');

v1::StreamCall MakeOpenUploadCall(const std::string& key,
                                  const v1::Tensor& tensor) {
  v1::StreamCall call;
  call.mutable_open_upload()->set_key(key);
  call.mutable_open_upload()->set_dtype(tensor.dtype());
  *call.mutable_open_upload()->mutable_dims() = tensor.dims();
  return call;
}

v1::StreamCall MakeChunkCall(const std::string& key, const v1::Tensor& tensor,
                             int64_t chunk_index) {
  v1::StreamCall call;
  call.mutable_upload_chunk()->set_key(key);
  call.mutable_upload_chunk()->set_index(chunk_index);
  call.mutable_upload_chunk()->set_data(
      tensor.data().substr(chunk_index * kChunkBytes, kChunkBytes));
  return call;
}

v1::StreamCall MakeUploadMatmulCall(const v1::Tensor& a,
                                    const std::string& key) {
  v1::MatmulRequest request = MakeMatmulRequest(a, "");
  request.mutable_b()->set_upload(key);
  return MakeStreamCall(0, request);
}

TEST(Stream, CallsInOneMessageFormOneBatchAndCompleteAfterHalfClose) {
  const auto daemon = StartDaemon();
  StubClient client(*daemon);
  const v1::Tensor a = MakeTensor({kF32, {1}}, {3});
  std::vector<v1::StreamCall> calls;
  for (int i = 0; i < 40; ++i) {
    const std::string name = absl::StrCat("w", i % 8);
    if (i < 8) {
      ASSERT_TRUE(
          IsOk(client.PutWeight(name, MakeTensor({kF32, {1, 1}}, {i + 0.5}))));
      ASSERT_TRUE(IsOk(
          client.Matmul(MakeMatmulRequest(a, name))));  // Loads the weight.
    }
    calls.push_back(MakeStreamCall(i, MakeMatmulRequest(a, name)));
  }
  const auto stream = client.OpenStream();
  stream->Write(calls);
  stream->CloseWrites();

  const auto replies = stream->ReadReplies(41);

  EXPECT_TRUE(IsOk(stream->Finish()));
  ASSERT_EQ(replies.size(), 40);
  for (const auto& [id, reply] : replies) {
    EXPECT_EQ(GetTensorValues(reply.matmul().d())[0], 3 * (id % 8 + 0.5));
    EXPECT_EQ(reply.matmul().batch_size(), 40);
  }
}

TEST(Stream, WaitsForMemoryInsteadOfRejectingCalls) {
  const auto daemon = StartDaemon({"--memory-bytes=4MiB"});
  RunInParallel(8, [&](int) {
    StubClient client(*daemon);
    const auto stream = client.OpenStream();
    std::vector<v1::StreamCall> calls;
    for (int id = 0; id < 20; ++id) {
      calls.push_back(MakeStreamCall(
          id, MakeMatmulRequest(MakeRandomTensor({kF32, {1, 512}}),
                                MakeRandomTensor({kF32, {512, 400}}))));
    }
    stream->Write(calls);
    const auto replies = stream->ReadReplies(calls.size());
    EXPECT_EQ(replies.size(), calls.size());
    for (const auto& [id, reply] : replies) EXPECT_TRUE(IsOk(reply));
  });
  EXPECT_TRUE(WaitUntilIdle(*daemon));
}

TEST(Stream, RejectsResultAboveMaxResultBytesBeforeExecution) {
  const auto daemon = StartDaemon();
  StubClient client(*daemon);
  v1::StreamCall call = MakeStreamCall(1, MakeOuterProductRequest(1 << 20));
  call.set_max_result_bytes(1000);
  EXPECT_TRUE(HasStatus(client.OpenStream()->SendAndReceive(call), kOutOfRange,
                        "1000 bytes"));
  EXPECT_EQ(daemon->GetMetric("gemmd_batch_size_count"), 0);
}

TEST(Stream, RejectsMismatchedTransBBeforeLoadingWeight) {
  const auto daemon = StartDaemon();
  StubClient client(*daemon);
  ASSERT_TRUE(
      client.PutWeight("w", MakeRandomTensor({DType::kF32, {8, 3}})).ok());
  v1::MatmulRequest request =
      MakeMatmulRequest(MakeRandomTensor({DType::kF32, {2, 8}}), "w");
  ASSERT_TRUE(IsOk(client.Matmul(request)));
  request.set_trans_b(true);

  EXPECT_TRUE(HasStatus(client.Matmul(request), kInvalidArgument, "trans_b"));
  EXPECT_TRUE(
      HasStatus(client.OpenStream()->SendAndReceive(MakeStreamCall(1, request)),
                kInvalidArgument, "trans_b"));
  EXPECT_EQ(daemon->GetMetric("gemmd_weight_cache_loads_total"), 1);
}

TEST(Upload, IsSharedAcrossStreamsAndBitwiseIdenticalToInlineOperand) {
  for (const char* program : {"gemmd", "faulty_gemmd"}) {
    const auto daemon = StartDaemon({}, program);
    StubClient client(*daemon), other_client(*daemon);
    const v1::Tensor a = MakeRandomTensor({kF32, {5, 1100}}, 1);
    const v1::Tensor b =
        MakeRandomTensor({kF32, {1100, 500}}, 2);  // Three chunks.
    auto first_stream = client.OpenStream(),
         second_stream = other_client.OpenStream();
    EXPECT_EQ(first_stream->SendAndReceive(MakeOpenUploadCall(kUploadKey, b))
                  .instance(),
              second_stream->SendAndReceive(MakeOpenUploadCall(kUploadKey, b))
                  .instance());

    EXPECT_TRUE(
        IsOk(first_stream->SendAndReceive(MakeChunkCall(kUploadKey, b, 2))));
    EXPECT_TRUE(
        IsOk(second_stream->SendAndReceive(MakeChunkCall(kUploadKey, b, 0))));
    EXPECT_TRUE(HasStatus(
        first_stream->SendAndReceive(MakeUploadMatmulCall(a, kUploadKey)),
        kInvalidArgument, "is missing 1 chunks"));
    EXPECT_TRUE(
        IsOk(first_stream->SendAndReceive(MakeChunkCall(kUploadKey, b, 1))));
    first_stream.reset();
    EXPECT_GE(daemon->GetMetric("gemmd_received_bytes_total"), b.data().size());

    EXPECT_EQ(
        GetTensorValues(
            second_stream->SendAndReceive(MakeUploadMatmulCall(a, kUploadKey))
                .matmul()
                .d()),
        GetTensorValues(client.Matmul(MakeMatmulRequest(a, b)).value().d()));
    v1::MatmulStreamRequest close_message;
    close_message.add_close_uploads(kUploadKey);
    second_stream->Write(close_message);
    EXPECT_TRUE(WaitUntil(
        [&] { return daemon->GetMetric("gemmd_memory_used_bytes") == 0; }));
  }
}

TEST(Upload, InvalidCallsReportCauseAndKeepStreamOpen) {
  const auto daemon = StartDaemon({"--memory-bytes=4MiB"});
  StubClient client(*daemon);
  const auto stream = client.OpenStream();
  const v1::Tensor b = MakeRandomTensor({kF32, {512, 1024}});  // Two chunks.
  const v1::Tensor small_tensor = MakeRandomTensor({kF32, {2}});
  EXPECT_TRUE(HasStatus(stream->SendAndReceive({}), kInvalidArgument,
                        "the call is empty"));
  EXPECT_TRUE(HasStatus(stream->SendAndReceive(MakeChunkCall(kUploadKey, b, 0)),
                        kInvalidArgument, "not open"));
  EXPECT_TRUE(HasStatus(stream->SendAndReceive(MakeOpenUploadCall("short", b)),
                        kInvalidArgument, "5 characters"));
  EXPECT_TRUE(
      HasStatus(stream->SendAndReceive(MakeOpenUploadCall(
                    kUploadKey, MakeRandomTensor({kF32, {1024, 1024}}))),
                kInvalidArgument, "put it as a weight"));
  ASSERT_TRUE(IsOk(stream->SendAndReceive(MakeOpenUploadCall(kUploadKey, b))));
  EXPECT_TRUE(HasStatus(
      stream->SendAndReceive(MakeOpenUploadCall(kUploadKey, small_tensor)),
      kInvalidArgument, "open as f32[512, 1024]"));
  EXPECT_GT(stream->SendAndReceive(MakeOpenUploadCall(kUploadKey + "2", b))
                .retry_after_micros(),
            0);
  EXPECT_TRUE(HasStatus(stream->SendAndReceive(MakeChunkCall(kUploadKey, b, 2)),
                        kInvalidArgument, "has 2 chunks"));
  EXPECT_TRUE(HasStatus(
      stream->SendAndReceive(MakeChunkCall(kUploadKey, small_tensor, 0)),
      kInvalidArgument, "has 8 bytes"));
  EXPECT_TRUE(IsOk(stream->SendAndReceive(MakeChunkCall(kUploadKey, b, 0))));
  EXPECT_TRUE(HasStatus(stream->SendAndReceive(MakeChunkCall(kUploadKey, b, 0)),
                        kInvalidArgument, "send each chunk once"));
}

TEST(Upload, ConcurrentUploadsExceedingMemoryBudgetAllComplete) {
  const auto daemon = StartDaemon({"--memory-bytes=12MiB"});
  const v1::Tensor a = MakeRandomTensor({kF32, {2, 1024}}, 1);
  const v1::Tensor b = MakeRandomTensor({kF32, {1024, 1024}}, 2);
  const std::vector<double> expected = GetTensorValues(
      StubClient(*daemon).Matmul(MakeMatmulRequest(a, b)).value().d());
  RunInParallel(16, [&](int thread_index) {
    StubClient client(*daemon);
    const auto stream = client.OpenStream();
    const std::string key = absl::StrCat(kUploadKey, thread_index);
    ASSERT_TRUE(WaitUntil([&] {
      return stream->SendAndReceive(MakeOpenUploadCall(key, b))
                 .retry_after_micros() == 0;
    }));
    for (int chunk_index = 0; chunk_index < 4; ++chunk_index) {
      EXPECT_TRUE(
          IsOk(stream->SendAndReceive(MakeChunkCall(key, b, chunk_index))));
    }
    EXPECT_EQ(
        GetTensorValues(
            stream->SendAndReceive(MakeUploadMatmulCall(a, key)).matmul().d()),
        expected);
  });
  EXPECT_TRUE(WaitUntilIdle(*daemon));
}

TEST(Stream, ServesCallsAfterMaxConnectionAgeDrainNotice) {
  const auto daemon = StartDaemon({"--max-connection-age=0.2"});
  StubClient client(*daemon);
  const auto stream = client.OpenStream();
  EXPECT_TRUE(stream->WaitForDrainNotice());
  EXPECT_TRUE(IsOk(stream->SendAndReceive(
      MakeStreamCall(1, MakeOuterProductRequest(2048)))));
}

}  // namespace
}  // namespace gemmd::e2e
