#include "kernels/cuda/top_k/top_k_schedule.h"

#include <algorithm>
#include <random>

#include "gtest/gtest.h"

namespace gemmd::cuda {
namespace {

TEST(TopKChunkSchedule, CoversEachColumnOnceAndAscendingChunksFitCapacity) {
  std::mt19937 random(1);
  const auto random_size = [&](int bits) {
    return 1 + random() % (2 << random() % bits);
  };
  for (int i = 0; i < 500; ++i) {
    const TopKChunkSchedule schedule = {
        .row_count = static_cast<int64_t>(random_size(10)),
        .n = static_cast<int64_t>(random_size(24)),
        .keep_count = static_cast<int>(random_size(10)),
        .capacity =
            kFirstChunkColCount + static_cast<int64_t>(random_size(20))};
    for (const ScoreOrder score_order :
         {ScoreOrder::kRandom, ScoreOrder::kAscending}) {
      int64_t end = 0;
      for (const Range chunk : schedule.MakeChunks(score_order)) {
        ASSERT_EQ(chunk.first, end);
        ASSERT_GT(chunk.count, 0);
        ASSERT_TRUE(score_order == ScoreOrder::kRandom ||
                    chunk.count <= schedule.capacity);
        end += chunk.count;
      }
      EXPECT_EQ(end, schedule.n);
    }
  }
}

TEST(TopKChunkSchedule, UsesFewChunksForRandomScores) {
  const TopKChunkSchedule schedule = {
      .row_count = 500, .n = 3'000'000, .keep_count = 50, .capacity = 50'000};
  EXPECT_LE(schedule.MakeChunks(ScoreOrder::kRandom).size(), 5);
  EXPECT_GE(schedule.MakeChunks(ScoreOrder::kAscending).size(), 60);
}

}  // namespace
}  // namespace gemmd::cuda
