// Tests of matmul results and request validation.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/rpc/messages.h"
#include "tests/support/assertions.h"

namespace gemmd::e2e {
namespace {

using enum DType;
using enum absl::StatusCode;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

class MatmulTest : public ::testing::Test {
 protected:
  std::vector<double> RunMatmul(const v1::MatmulRequest& request) {
    return GetTensorValues(client_.Matmul(request).value().d());
  }

  std::unique_ptr<Daemon> daemon_ = StartDaemon();
  StubClient client_{*daemon_};
};

// Returns the float64 product of `a` [m, k] and `b` [k, n].
std::vector<double> ComputeReference(const v1::Tensor& a, const v1::Tensor& b) {
  const std::vector<double> x = GetTensorValues(a), w = GetTensorValues(b);
  const int64_t k = b.dims(0), n = b.dims(1);
  std::vector<double> d(a.dims(0) * n);
  for (size_t i = 0; i < x.size(); ++i) {
    for (int64_t j = 0; j < n; ++j) d[i / k * n + j] += x[i] * w[i % k * n + j];
  }
  return d;
}

TEST_F(MatmulTest, EveryDTypeMatchesFloat64WithInlineOrResidentB) {
  for (const DType dtype : {kBF16, kF16, kF32, kF64, kF8E4M3, kI8}) {
    for (const int64_t m : {3, 700}) {  // Zero-copy and copied inputs.
      SCOPED_TRACE(std::string(GetDTypeName(dtype)) + " " + std::to_string(m));
      const v1::Tensor a = MakeRandomTensor({dtype, {m, 211}}, 1);
      const v1::Tensor b = MakeRandomTensor({dtype, {211, 67}}, 2);
      ASSERT_TRUE(IsOk(client_.PutWeight("w", b)));
      for (v1::MatmulRequest request :
           {MakeMatmulRequest(a, b), MakeMatmulRequest(a, "w")}) {
        if (GetElementSize(dtype) <= 2) request.set_out_dtype(v1::DTYPE_F32);
        EXPECT_THAT(RunMatmul(request),
                    Pointwise(DoubleNear(dtype == kF8E4M3 ? 0.1 : 1e-3),
                              ComputeReference(a, b)));
      }
    }
  }
}

// One packed panel of B is larger than the weight loader's pinned staging
// buffer.
TEST_F(MatmulTest, LargeKWeightIsBitwiseIdenticalToInlineB) {
  const v1::Tensor a = MakeRandomTensor({kF32, {2, 140'001}}, 1);
  const v1::Tensor b = MakeRandomTensor({kF32, {140'001, 67}}, 2);
  ASSERT_TRUE(IsOk(client_.PutWeight("w", b)));

  EXPECT_EQ(RunMatmul(MakeMatmulRequest(a, "w")),
            RunMatmul(MakeMatmulRequest(a, b)));
}

TEST_F(MatmulTest, AppliesTransposesCBiasAndActivation) {
  v1::MatmulRequest request =
      MakeMatmulRequest(MakeTensor({kF32, {3, 2}}, {1, 4, 2, 5, 3, 6}), "w");
  const std::string version =
      *client_.PutWeight("w", MakeTensor({kF32, {2, 3}}, {1, 0, 1, 0, -1, 0}));
  const std::string bias_version =
      *client_.PutWeight("bias", MakeTensor({kF32, {2}}, {100, 3}));
  request.set_trans_a(true);
  request.set_trans_b(true);
  request.set_alpha(2);
  request.set_beta(0.5);
  *request.mutable_c() = MakeTensor({kF32, {2, 2}}, {2, 4, 6, 8});
  request.mutable_bias()->mutable_weight()->set_name("bias");
  request.set_activation(v1::ACTIVATION_RELU);

  const v1::MatmulResponse response = client_.Matmul(request).value();

  EXPECT_THAT(GetTensorValues(response.d()), ElementsAre(109, 1, 123, 0));
  EXPECT_EQ(response.b_version(), version);
  EXPECT_EQ(response.bias_version(), bias_version);
  EXPECT_EQ(response.batch_size(), 1);
  EXPECT_GT(response.device_nanos(), 0);
}

TEST_F(MatmulTest, ScalesInt8ByRowAndByColumn) {
  v1::MatmulRequest request = MakeMatmulRequest(
      MakeTensor({kI8, {2, 1}}, {1, -2}), MakeTensor({kI8, {1, 2}}, {3, 5}));
  EXPECT_THAT(RunMatmul(request), ElementsAre(3, 5, -6, -10));
  *request.mutable_scale_a()->mutable_tensor() =
      MakeTensor({kF32, {2}}, {1, 10});
  *request.mutable_scale_b()->mutable_tensor() =
      MakeTensor({kF32, {2}}, {0.5, 2});
  request.set_out_dtype(v1::DTYPE_F32);
  EXPECT_THAT(RunMatmul(request), ElementsAre(1.5, 10, -30, -200));
}

TEST_F(MatmulTest, BroadcastsBatchDimensionsAndVectors) {
  const v1::Tensor a = MakeTensor({kF32, {2, 1, 1, 2}}, {1, 2, 3, 4});
  EXPECT_THAT(RunMatmul(MakeMatmulRequest(
                  a, MakeTensor({kF32, {3, 2, 1}}, {1, 0, 0, 1, 1, 1}))),
              ElementsAre(1, 2, 3, 3, 4, 7));
  EXPECT_THAT(RunMatmul(MakeMatmulRequest(a, MakeTensor({kF32, {2}}, {10, 1}))),
              ElementsAre(12, 34));
}

TEST_F(MatmulTest, RoundAIsBitwiseIdenticalToClientSideRounding) {
  const v1::Tensor a = MakeRandomTensor({kF32, {9, 1000}});
  const v1::Tensor b = MakeRandomTensor({kBF16, {1000, 8}});
  v1::MatmulRequest server_rounded_request = MakeMatmulRequest(a, b);
  server_rounded_request.set_round_a(true);
  v1::MatmulRequest client_rounded_request =
      MakeMatmulRequest(MakeTensor({kBF16, {9, 1000}}, GetTensorValues(a)), b);
  client_rounded_request.set_out_dtype(v1::DTYPE_F32);
  EXPECT_EQ(RunMatmul(server_rounded_request),
            RunMatmul(client_rounded_request));
}

TEST_F(MatmulTest, TopKEqualsPrefixOfSortedRow) {
  constexpr int kN = 3000, kTopK = 100;
  for (const int64_t m : {2, 400}) {
    v1::MatmulRequest request = MakeMatmulRequest(
        MakeRandomTensor({kF32, {m, 16}}), MakeRandomTensor({kF32, {16, kN}}));
    const std::vector<double> full_result = RunMatmul(request);
    request.set_top_k(kTopK);
    const v1::MatmulResponse top_k_response = client_.Matmul(request).value();

    std::vector<double> scores, indices;
    for (const double* row = full_result.data();
         row < full_result.data() + full_result.size(); row += kN) {
      std::vector<int> sorted_columns(kN);
      std::iota(sorted_columns.begin(), sorted_columns.end(), 0);
      std::stable_sort(sorted_columns.begin(), sorted_columns.end(),
                       [&](int i, int j) { return row[i] > row[j]; });
      for (int i = 0; i < kTopK; ++i) {
        scores.push_back(row[sorted_columns[i]]);
        indices.push_back(sorted_columns[i]);
      }
    }
    EXPECT_EQ(GetTensorValues(top_k_response.d()), scores);
    EXPECT_EQ(GetTensorValues(top_k_response.indices()), indices);
  }
}

TEST_F(MatmulTest, EmptyOperandsReturnEmptyResultOrBetaTimesC) {
  const v1::Tensor d =
      client_
          .Matmul(MakeMatmulRequest(MakeRandomTensor({kF32, {0, 3}}),
                                    MakeRandomTensor({kF32, {3, 5}})))
          .value()
          .d();
  EXPECT_THAT(d.dims(), ElementsAre(0, 5));

  // Leaves nonzero values in the memory that the following calls reuse.
  RunMatmul(MakeMatmulRequest(MakeRandomTensor({kF32, {64, 1}}),
                              MakeRandomTensor({kF32, {1, 64}})));
  v1::MatmulRequest zero_k_request = MakeMatmulRequest(
      MakeRandomTensor({kF32, {1, 0}}), MakeRandomTensor({kF32, {0, 2}}));
  EXPECT_THAT(RunMatmul(zero_k_request), ElementsAre(0, 0));
  zero_k_request.set_beta(2);
  *zero_k_request.mutable_c() = MakeTensor({kF32, {1, 2}}, {3, 4});
  EXPECT_THAT(RunMatmul(zero_k_request), ElementsAre(6, 8));
}

TEST_F(MatmulTest, InvalidRequestFailsInIsolationOnUnaryAndStreamRpcs) {
  const v1::Tensor a = MakeRandomTensor({kF32, {2, 3}});
  const v1::MatmulRequest valid_request =
      MakeMatmulRequest(a, MakeRandomTensor({kF32, {3, 5}}));
  ASSERT_TRUE(IsOk(client_.PutWeight("w", valid_request.b().tensor())));
  const auto make_modified_request = [&](auto modify) {
    v1::MatmulRequest request = valid_request;
    modify(request);
    return request;
  };
  const struct {
    v1::MatmulRequest request;
    absl::StatusCode expected_code;
    const char* expected_message;
  } kTestCases[] = {
      {{}, kInvalidArgument, "a is missing"},
      {MakeMatmulRequest(a, a), kInvalidArgument, "has k = 3"},
      {MakeMatmulRequest(a, MakeRandomTensor({kF16, {3, 5}})), kInvalidArgument,
       "round_a"},
      {make_modified_request([](auto& request) {
         request.mutable_a()->mutable_data()->pop_back();
       }),
       kInvalidArgument, "a.data has 23 bytes"},
      {make_modified_request([](auto& request) {
         request.mutable_a()->set_dims(0, int64_t{1} << 62);
       }),
       kInvalidArgument, "overflow"},
      {make_modified_request([](auto& request) { request.set_top_k(0); }),
       kInvalidArgument, "top_k is 0"},
      {make_modified_request(
           [](auto& request) { request.mutable_b()->set_upload("key"); }),
       kInvalidArgument, "b.upload is not open"},
      {MakeMatmulRequest(MakeRandomTensor({kF32, {1 << 19, 0}}),
                         MakeRandomTensor({kF32, {0, 1 << 19}})),
       kOutOfRange, "f32[524288, 524288]"},
      {MakeMatmulRequest(a, "absent"), kNotFound, "absent"},
      {make_modified_request([](auto& request) {
         request.mutable_b()->mutable_weight()->set_name("w");
         request.mutable_b()->mutable_weight()->set_version(
             std::string(32, '0'));
       }),
       kFailedPrecondition, "version"},
  };
  const auto stream = client_.OpenStream();
  for (const auto& test_case : kTestCases) {
    EXPECT_TRUE(HasStatus(client_.Matmul(test_case.request),
                          test_case.expected_code, test_case.expected_message));
    stream->Write({MakeStreamCall(1, valid_request),
                   MakeStreamCall(2, test_case.request),
                   MakeStreamCall(3, valid_request)});
    auto replies = stream->ReadReplies(3);
    EXPECT_TRUE(HasStatus(replies[2], test_case.expected_code,
                          test_case.expected_message));
    EXPECT_EQ(GetTensorValues(replies[1].matmul().d()),
              RunMatmul(valid_request));
    EXPECT_EQ(GetTensorValues(replies[3].matmul().d()),
              RunMatmul(valid_request));
  }
}

TEST_F(MatmulTest, ResultsAreBatchInvariantAcrossRpcsUnderMixedLoad) {
  for (const Dims& b_dims : {Dims{256, 4100}, Dims{8200, 40}}) {
    const v1::Tensor b = MakeRandomTensor({kBF16, b_dims}, 1);
    const v1::Tensor full_a = MakeRandomTensor({kBF16, {600, b_dims[0]}}, 2);
    ASSERT_TRUE(IsOk(client_.PutWeight("w", b)));
    const auto set_f32_output = [](v1::MatmulRequest request) {
      request.set_out_dtype(v1::DTYPE_F32);
      return request;
    };
    const std::string full_result =
        client_.Matmul(set_f32_output(MakeMatmulRequest(full_a, b)))
            .value()
            .d()
            .data();
    const auto make_row_request = [&](int first_row, int row_count) {
      v1::Tensor a;
      WriteSpec({kBF16, {row_count, b_dims[0]}}, a);
      a.set_data(full_a.data().substr(first_row * b_dims[0] * 2,
                                      row_count * b_dims[0] * 2));
      return set_f32_output(MakeMatmulRequest(a, "w"));
    };
    const auto get_expected_rows = [&](int first_row, int row_count) {
      return full_result.substr(first_row * b_dims[1] * 4,
                                row_count * b_dims[1] * 4);
    };

    RunInParallel(8, [&](int thread_index) {
      StubClient client(*daemon_);
      const int row_count = std::array{1, 2, 17, 129}[thread_index % 4];
      const auto stream = client.OpenStream();
      std::vector<v1::StreamCall> calls;
      for (int first_row = thread_index; first_row + row_count <= 600;
           first_row += 37 + row_count) {
        calls.push_back(
            MakeStreamCall(first_row, make_row_request(first_row, row_count)));
        EXPECT_TRUE(client.Matmul(make_row_request(first_row, row_count))
                        .value()
                        .d()
                        .data() == get_expected_rows(first_row, row_count));
      }
      stream->Write(calls);
      const auto replies = stream->ReadReplies(calls.size());
      EXPECT_EQ(replies.size(), calls.size());
      for (const auto& [first_row, reply] : replies) {
        EXPECT_TRUE(reply.matmul().d().data() ==
                    get_expected_rows(static_cast<int>(first_row), row_count));
      }
    });
  }
  EXPECT_GT(daemon_->GetMetric("gemmd_batch_size_sum"),
            daemon_->GetMetric("gemmd_batch_size_count"));
}

TEST_F(MatmulTest, ResultMatchesReportedVersionDuringWeightUpdates) {
  const v1::Tensor weights[] = {MakeRandomTensor({kF32, {64, 64}}, 1),
                                MakeRandomTensor({kF32, {64, 64}}, 2)};
  const v1::MatmulRequest request =
      MakeMatmulRequest(MakeRandomTensor({kF32, {4, 64}}), "w");
  std::map<std::string, std::vector<double>> expected_by_version;
  for (const v1::Tensor& weight : weights) {
    const std::string version = client_.PutWeight("w", weight).value();
    expected_by_version[version] = RunMatmul(request);
  }
  std::atomic<bool> is_updating = true;
  RunInParallel(4, [&](int thread_index) {
    for (int i = 0; thread_index == 0 && i < 20; ++i) {
      EXPECT_TRUE(IsOk(client_.PutWeight("w", weights[i % 2])));
    }
    if (thread_index == 0) is_updating = false;
    while (is_updating) {
      const v1::MatmulResponse response = client_.Matmul(request).value();
      EXPECT_EQ(GetTensorValues(response.d()),
                expected_by_version.at(response.b_version()));
    }
  });
}

}  // namespace
}  // namespace gemmd::e2e
