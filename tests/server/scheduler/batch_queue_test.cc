#include "server/scheduler/batch_queue.h"

#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/scheduler/priority_batch_queue.h"

namespace gemmd {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

constexpr TimePoint kStart = TimePoint();
constexpr int64_t kK = 16;
constexpr char kWeights[100] = {};

// For n = 16, a batch holds about 4096 rows, or 16 different weights.
constexpr BatchLimits kLimits = {.flops = 4096 * 2 * 16 * kK, .bytes = 1 << 30};

struct JobSpec {
  ConnectionId connection = 1;
  int64_t n = 16;
  int64_t row_count = 1;
  int weight = 0;
  TimePoint deadline = TimePoint::Max();
};

JobPtr MakeJob(const JobSpec& spec) {
  auto job = std::make_shared<Job>();
  job->connection = spec.connection;
  job->deadline = spec.deadline;
  job->subtasks = SubtaskIterator(
      {.batch_key = {{.dtype = DType::kBF16, .k = kK}, spec.n},
       .row_count = spec.row_count,
       .first_problem = {.m = spec.row_count, .b = {&kWeights[spec.weight]}}},
      kLimits);
  return job;
}

class BatchQueueTest : public ::testing::Test {
 protected:
  JobPtr EnqueueJob(const JobSpec& spec) {
    JobPtr job = MakeJob(spec);
    queue_.EnqueueJob(job);
    return job;
  }

  std::vector<JobPtr> DequeueBatch() {
    return queue_.DequeueBatch(kStart).batch;
  }

  BatchQueue queue_;
};

TEST_F(BatchQueueTest, DequeuesAllJobsWithOldestBatchKey) {
  const JobPtr first = EnqueueJob({.n = 8});
  const JobPtr other = EnqueueJob({.n = 9});
  const JobPtr same_key = EnqueueJob({.connection = 2, .n = 8});

  EXPECT_THAT(DequeueBatch(), ElementsAre(first, same_key));
  EXPECT_THAT(DequeueBatch(), ElementsAre(other));
  EXPECT_TRUE(queue_.empty());
}

TEST_F(BatchQueueTest, BatchesAcrossWeightsAndGroupsJobsByWeight) {
  const JobPtr first = EnqueueJob({.weight = 1});
  const JobPtr second = EnqueueJob({.weight = 2});
  const JobPtr third = EnqueueJob({.weight = 1});

  EXPECT_THAT(DequeueBatch(), ElementsAre(first, third, second));
}

TEST_F(BatchQueueTest, LimitsBatchByRowCountWeightCountAndJobCount) {
  for (int i = 0; i < 10; ++i) EnqueueJob({.row_count = 1000});
  EXPECT_THAT(DequeueBatch(), SizeIs(4));

  queue_ = {};
  for (int i = 0; i < 100; ++i) EnqueueJob({.weight = i});
  EXPECT_THAT(DequeueBatch(), SizeIs(16));

  queue_ = {};
  for (int i = 0; i < 5000; ++i) EnqueueJob({.n = 1});
  EXPECT_THAT(DequeueBatch(), SizeIs(::testing::AllOf(::testing::Gt(900),
                                                      ::testing::Le(1024))));
}

TEST_F(BatchQueueTest, BatchesJobsOnOneLargeWeight) {
  EnqueueJob({.n = 1024});
  EnqueueJob({.n = 1024});
  EXPECT_THAT(DequeueBatch(), SizeIs(2));
}

TEST_F(BatchQueueTest, NewConnectionDoesNotWaitForBacklogOfAnother) {
  for (int i = 0; i < 1000; ++i) EnqueueJob({.n = 100 + i});
  DequeueBatch();
  const JobPtr new_job = EnqueueJob({.connection = 2});

  EXPECT_THAT(DequeueBatch(), ElementsAre(new_job));
}

TEST_F(BatchQueueTest, DividesDeviceTimeByCostInsteadOfJobCount) {
  for (int i = 0; i < 100; ++i)
    EnqueueJob({.connection = 1, .row_count = 4000});
  for (int i = 0; i < 1000; ++i)
    EnqueueJob({.connection = 2, .row_count = 400});

  int calls[3] = {};
  while (calls[1] < 20) {
    for (const JobPtr& job : DequeueBatch()) ++calls[job->connection];
  }
  EXPECT_NEAR(calls[2], 200, 12);
}

TEST_F(BatchQueueTest, RunsSmallJobsBetweenSubtasksOfLargeJob) {
  for (const ConnectionId connection : {1, 2}) {
    queue_ = {};
    const JobPtr large = EnqueueJob({.row_count = 1 << 20});
    std::vector<JobPtr> small;
    for (int n = 1; n <= 5; ++n) {
      small.push_back(EnqueueJob({.connection = connection, .n = n}));
    }

    ASSERT_THAT(DequeueBatch(), ElementsAre(large));
    ASSERT_TRUE(large->subtasks.Advance());
    queue_.EnqueueJob(large);

    for (const JobPtr& job : small)
      EXPECT_THAT(DequeueBatch(), ElementsAre(job));
    EXPECT_THAT(DequeueBatch(), ElementsAre(large));
  }
}

TEST_F(BatchQueueTest, ExcludesExpiredAndCancelledJobsFromBatch) {
  const JobPtr expired = EnqueueJob({.deadline = kStart + absl::Seconds(1)});
  const JobPtr valid = EnqueueJob({.deadline = kStart + absl::Seconds(3)});
  const JobPtr cancelled = EnqueueJob({});
  cancelled->cancelled = true;

  const BatchQueue::DequeueResult result =
      queue_.DequeueBatch(kStart + absl::Seconds(2));

  EXPECT_THAT(result.batch, ElementsAre(valid));
  EXPECT_THAT(result.dropped_jobs, ElementsAre(expired, cancelled));
  EXPECT_TRUE(absl::IsDeadlineExceeded(expired->status));
  EXPECT_TRUE(absl::IsCancelled(cancelled->status));
}

TEST_F(BatchQueueTest, RemovesExpiredJobsBehindQueueHead) {
  const JobPtr first = EnqueueJob({.n = 1});
  const JobPtr expired =
      EnqueueJob({.n = 2, .deadline = kStart + absl::Seconds(1)});
  const JobPtr last = EnqueueJob({.n = 3});

  EXPECT_THAT(queue_.RemoveCancelledAndExpired(kStart), IsEmpty());
  EXPECT_THAT(queue_.RemoveCancelledAndExpired(kStart + absl::Seconds(1)),
              ElementsAre(expired));
  EXPECT_THAT(DequeueBatch(), ElementsAre(first));
  EXPECT_THAT(DequeueBatch(), ElementsAre(last));
  EXPECT_TRUE(queue_.empty());
}

TEST(PriorityBatchQueue,
     HighPriorityStreamGetsOnlySmallJobsAndOthersGetThemLast) {
  const JobPtr small = MakeJob({});
  const JobPtr tall = MakeJob({.row_count = 1000});
  const JobPtr wide = MakeJob({.n = 1024});
  PriorityBatchQueue queue(/*has_high_priority_stream=*/true);
  queue.EnqueueJob(tall);
  queue.EnqueueJob(wide);
  EXPECT_FALSE(queue.HasJobsFor(StreamPriority::kHigh));

  queue.EnqueueJob(small);
  EXPECT_THAT(queue.DequeueBatch(StreamPriority::kHigh, kStart).batch,
              ElementsAre(small));

  queue.EnqueueJob(small);
  for (const JobPtr& job : {tall, wide, small}) {
    ASSERT_TRUE(queue.HasJobsFor(StreamPriority::kNormal));
    EXPECT_THAT(queue.DequeueBatch(StreamPriority::kNormal, kStart).batch,
                ElementsAre(job));
  }
  EXPECT_EQ(queue.size(), 0);
}

TEST(PriorityBatchQueue, KeepsArrivalOrderWithoutHighPriorityStream) {
  const JobPtr small = MakeJob({.n = 8});
  PriorityBatchQueue queue(/*has_high_priority_stream=*/false);
  queue.EnqueueJob(small);
  queue.EnqueueJob(MakeJob({.row_count = 1000}));

  EXPECT_THAT(queue.DequeueBatch(StreamPriority::kNormal, kStart).batch,
              ElementsAre(small));
}

}  // namespace
}  // namespace gemmd
