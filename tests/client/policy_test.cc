// Unit tests of the client's retry, caching and splitting policies.

#include "client/cpp/internal/backoff.h"
#include "client/cpp/internal/recent_version_cache.h"
#include "client/cpp/internal/request_splitter.h"
#include "common/rpc/status.h"
#include "gmock/gmock.h"

namespace gemmd::client {
namespace {

using testing::AllOf;
using testing::Ge;
using testing::Le;
using testing::Optional;

constexpr absl::Duration kLongTimeout = absl::Hours(1);

TEST(Backoff, DelayDoublesUpToMaximum) {
  Backoff backoff;
  for (const int max_milliseconds : {5, 10, 20, 40, 80, 160, 320, 500, 500}) {
    EXPECT_THAT(backoff.GetNextDelay(absl::UnavailableError(""), kLongTimeout),
                Optional(AllOf(Ge(absl::Milliseconds(max_milliseconds) / 2),
                               Le(absl::Milliseconds(max_milliseconds)))));
  }
}

TEST(Backoff, RetriesResourceExhaustedOnlyWithRetryDelay) {
  const absl::Status exhausted = absl::ResourceExhaustedError("");
  EXPECT_EQ(Backoff().GetNextDelay(exhausted, kLongTimeout), std::nullopt);
  EXPECT_EQ(Backoff().GetNextDelay(
                AttachRetryDelay(exhausted, absl::Seconds(2)), kLongTimeout),
            absl::Seconds(2));
}

TEST(Backoff, StopsOnNonRetryableErrorOrAtDeadline) {
  EXPECT_EQ(Backoff().GetNextDelay(absl::NotFoundError(""), kLongTimeout),
            std::nullopt);
  EXPECT_EQ(
      Backoff().GetNextDelay(absl::UnavailableError(""), absl::Milliseconds(2)),
      std::nullopt);
}

TEST(RecentVersionCache, EntryExpiresAfterTimeToLive) {
  const TimePoint start = TimePoint();
  RecentVersionCache recent_versions;
  recent_versions.RecordVersion("w", "v1", start);
  EXPECT_EQ(recent_versions.FindVersion("w", start + absl::Seconds(1)), "v1");
  EXPECT_EQ(recent_versions.FindVersion("other", start), "");
  EXPECT_EQ(
      recent_versions.FindVersion("w", start + RecentVersionCache::kTimeToLive),
      "");
}

// Returns each group's chunk count and the row count of its first chunk.
std::vector<std::pair<size_t, int64_t>> GetGroupSizes(const Dims& a,
                                                      const Dims& b) {
  const TensorSpec a_spec = {DType::kF32, a}, b_spec = {DType::kF32, b};
  ValidatedRequest validated;
  validated.request.a = {a_spec};
  validated.request.b = TensorView{b_spec};
  validated.op = ValidateOperation({&a_spec, &b_spec}, {}).value();
  std::vector<std::pair<size_t, int64_t>> groups;
  int64_t next_row = 0;
  for (const ChunkGroup& group : SplitRequest(validated)) {
    groups.emplace_back(group.chunks.size(), group.chunks[0].row_count);
    for (const RowChunk& chunk : group.chunks) {
      EXPECT_EQ(chunk.first_row, next_row);
      next_row += chunk.row_count;
    }
  }
  EXPECT_EQ(next_row, validated.op.row_count());
  return groups;
}

TEST(SplitRequest, ChunksHaveAboutOneMebibyte) {
  const struct {
    const char* description;
    Dims a, b;
    std::vector<std::pair<size_t, int64_t>> groups;
  } kTestCases[] = {
      {"square", {1000, 1024}, {1024, 1024}, {{4, 256}}},
      {"large result", {1024, 1}, {1, 65536}, {{256, 4}}},
      {"row larger than a chunk", {3, 1 << 20}, {1 << 20, 2}, {{3, 1}}},
      {"over 2 GiB", {1 << 20, 1024}, {1024, 8}, {{4096, 256}}},
      {"batch of small matmuls", {1024, 64, 64}, {1024, 64, 64}, {{32, 2048}}},
      {"batch of large matmuls",
       {2, 512, 1024},
       {2, 1024, 1024},
       {{2, 256}, {2, 256}}}};
  for (const auto& test_case : kTestCases) {
    EXPECT_EQ(GetGroupSizes(test_case.a, test_case.b), test_case.groups)
        << test_case.description;
  }
}

}  // namespace
}  // namespace gemmd::client
