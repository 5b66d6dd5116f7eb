#include "server/engine/request_pipeline.h"

#include <cmath>
#include <limits>
#include <vector>

#include "common/base/retry_delay.h"
#include "gmock/gmock.h"
#include "tests/server/engine/engine_fixture.h"

namespace gemmd {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using enum OverloadPolicy;

// [value, 1] times the column [2, 3].
MatmulRequest MakeRequest(float value) {
  return {.inputs = {MakeInlineTensor({1, 2}, {value, 1}),
                     MakeInlineTensor({2, 1}, {2, 3})}};
}

MatmulRequest MakeWeightRequest(float value, const std::string& name = "w") {
  MatmulRequest request = MakeRequest(value);
  request.inputs[OperandId::kB] = WeightReference{name};
  return request;
}

// The transitions that do not depend on the overload policy.
class RequestPipelineTest : public EngineTest,
                            public testing::WithParamInterface<OverloadPolicy> {
 protected:
  RequestPipelineTest() {
    constexpr float kColumn[] = {2, 3};
    PutWeight("w", {DType::kF32, {2, 1}}, kColumn);
  }

  const std::shared_ptr<FakeFrontEnd> front_end_ = MakeFrontEnd(GetParam());
};

INSTANTIATE_TEST_SUITE_P(, RequestPipelineTest, testing::Values(kReject, kWait),
                         [](const auto& info) {
                           return info.param == kReject ? "reject" : "wait";
                         });

TEST_P(RequestPipelineTest, CompletesInlineRequestAndReleasesItsMemory) {
  MatmulRequest request = MakeRequest(5);
  const std::weak_ptr source =
      request.GetInput<InlineTensor>(OperandId::kA)->buffer.source;

  const JobPtr job = front_end_->SubmitRequest(7, std::move(request));

  EXPECT_THAT(front_end_->WaitForResponse(7).value(), ElementsAre(13));
  EXPECT_TRUE(source.expired());
  EXPECT_EQ(admission_.stats().pinned_bytes, 0);
}

TEST_P(RequestPipelineTest, CompletesDecodeAndValidationErrorsAtOnce) {
  MatmulRequest invalid = MakeRequest(5);
  invalid.options.trans_b = true;

  front_end_->SubmitRequest(1, absl::DataLossError("undecodable"));
  front_end_->SubmitRequest(2, std::move(invalid));

  EXPECT_TRUE(absl::IsDataLoss(front_end_->WaitForResponse(1).status()));
  EXPECT_TRUE(absl::IsInvalidArgument(front_end_->WaitForResponse(2).status()));
}

TEST_P(RequestPipelineTest, FetchesWeightOnlyWhileItIsNotResident) {
  front_end_->SubmitRequest(1, MakeWeightRequest(1));
  EXPECT_TRUE(front_end_->has_waiting_requests());
  front_end_->RunNextTask();
  EXPECT_THAT(front_end_->WaitForResponse(1).value(), ElementsAre(5));

  front_end_->SubmitRequest(2, MakeWeightRequest(2));

  EXPECT_FALSE(front_end_->has_waiting_requests());
  EXPECT_THAT(front_end_->WaitForResponse(2).value(), ElementsAre(7));
}

TEST_P(RequestPipelineTest, ReportsMissingWeight) {
  front_end_->SubmitRequest(1, MakeWeightRequest(1, "missing"));
  front_end_->RunNextTask();

  EXPECT_TRUE(absl::IsNotFound(front_end_->WaitForResponse(1).status()));
}

TEST_P(RequestPipelineTest, FailsOnceWhenCancelledOrExpiredDuringFetch) {
  // A missing weight never becomes resident, so each request starts a fetch.
  MatmulRequest expired = MakeWeightRequest(1, "missing");
  expired.deadline = GetSteadyTime();
  front_end_->SubmitRequest(1, std::move(expired));
  front_end_->SubmitRequest(2, MakeWeightRequest(2, "missing"))->cancelled =
      true;
  front_end_->SubmitRequest(3, MakeWeightRequest(3));

  front_end_->RemoveCancelledAndExpired();

  EXPECT_TRUE(
      absl::IsDeadlineExceeded(front_end_->WaitForResponse(1).status()));
  EXPECT_TRUE(absl::IsCancelled(front_end_->WaitForResponse(2).status()));
  EXPECT_FALSE(front_end_->HasResponse(3));
  for (int i = 0; i < 3; ++i) front_end_->RunNextTask();
  EXPECT_THAT(front_end_->WaitForResponse(3).value(), ElementsAre(9));
}

TEST_P(RequestPipelineTest, CancelAllAppliesToOpenAndLaterRequests) {
  front_end_->SubmitRequest(1, MakeWeightRequest(1));

  front_end_->CancelAllRequests();
  front_end_->SubmitRequest(2, MakeRequest(1));

  EXPECT_TRUE(absl::IsCancelled(front_end_->WaitForResponse(1).status()));
  EXPECT_TRUE(absl::IsCancelled(front_end_->WaitForResponse(2).status()));
  front_end_->RunNextTask();
}

TEST_F(EngineTest, RejectPolicyFailsWithRetryDelayWhenMemoryIsExhausted) {
  const auto front_end = MakeFrontEnd(kReject);
  const ReservationPtr other = ExhaustStaging();

  front_end->SubmitRequest(1, MakeRequest(1));

  const absl::Status status = front_end->WaitForResponse(1).status();
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_TRUE(GetRetryDelay(status).has_value());
}

TEST_F(EngineTest, WaitPolicyRunsRequestsOnceMemoryIsReleased) {
  const auto front_end = MakeFrontEnd(kWait);
  ReservationPtr other = ExhaustStaging();
  front_end->SubmitRequest(1, MakeRequest(1));
  front_end->SubmitRequest(2, MakeRequest(2));
  EXPECT_TRUE(front_end->has_waiting_requests());
  EXPECT_FALSE(front_end->HasResponse(1));

  other.reset();
  front_end->RunNextTask();

  EXPECT_THAT(front_end->WaitForResponse(1).value(), ElementsAre(5));
  EXPECT_THAT(front_end->WaitForResponse(2).value(), ElementsAre(7));
}

TEST_F(EngineTest, CancellingLastWaitingRequestLeavesAdmissionQueue) {
  const auto front_end = MakeFrontEnd(kWait);
  const ReservationPtr other = ExhaustStaging();
  front_end->SubmitRequest(1, MakeRequest(1))->cancelled = true;
  EXPECT_EQ(admission_.stats().waiter_count, 1);

  front_end->RemoveCancelledAndExpired();

  EXPECT_TRUE(absl::IsCancelled(front_end->WaitForResponse(1).status()));
  EXPECT_EQ(admission_.stats().waiter_count, 0);
}

TEST_F(EngineTest, FetchedRequestWaitsForResponseCapacity) {
  constexpr float kColumn[] = {2, 3};
  PutWeight("w", {DType::kF32, {2, 1}}, kColumn);
  const auto front_end = MakeFrontEnd(kWait);
  front_end->SubmitRequest(1, MakeWeightRequest(1));

  front_end->SetResponseCapacity(false);
  front_end->RunNextTask();
  EXPECT_EQ(admission_.stats().pinned_bytes, 0);
  EXPECT_TRUE(front_end->has_waiting_requests());
  front_end->SetResponseCapacity(true);

  EXPECT_THAT(front_end->WaitForResponse(1).value(), ElementsAre(5));
}

TEST_F(EngineTest, RoundARejectsFiniteElementThatWouldOverflow) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const struct {
    DType dtype;
    float value;
    const char* expected_error;  // Null if the request succeeds.
  } kTestCases[] = {
      {DType::kF8E4M3, 464, nullptr},  // Rounds to the maximum, 448.
      {DType::kF8E4M3, 500, "a[2, 4000] is 500, outside the range of fp8"},
      {DType::kF8E4M3, -465, "a[2, 4000] is -465"},
      {DType::kF16, 65519, nullptr},
      {DType::kF16, 70000, "a[2, 4000] is 70000, outside the range of f16"},
      {DType::kF16, kInfinity, nullptr},
      {DType::kF16, std::nanf(""), nullptr},
      {DType::kBF16, 3e38F, nullptr},
      {DType::kBF16, 3.4e38F, "outside the range of bf16"},
  };
  constexpr int64_t kK = 5000;
  const std::vector<char> zeros(2 * kK);
  const auto front_end = MakeFrontEnd(kReject);
  uint64_t id = 0;
  for (const auto& [dtype, value, expected_error] : kTestCases) {
    SCOPED_TRACE(value);
    const std::string name = std::to_string(++id);
    PutWeight(name, {dtype, {kK, 1}}, zeros.data());
    std::vector<float> a(3 * kK, 1);
    a[2 * kK + 3999] = kInfinity;  // Must not hide the element after it.
    a[2 * kK + 4000] = value;

    front_end->SubmitRequest(
        id, MatmulRequest{.inputs = {MakeInlineTensor({3, kK}, std::move(a)),
                                     WeightReference{name}},
                          .options = {.round_a = true}});
    front_end->RunNextTask();

    const absl::Status status = front_end->WaitForResponse(id).status();
    if (expected_error == nullptr) {
      EXPECT_EQ(status, absl::OkStatus());
    } else {
      EXPECT_TRUE(absl::IsInvalidArgument(status));
      EXPECT_THAT(std::string(status.message()), HasSubstr(expected_error));
    }
    EXPECT_EQ(admission_.stats().pinned_bytes, 0);
  }
}

}  // namespace
}  // namespace gemmd
