// Exercises the scheduler's threads, mainly for ThreadSanitizer. The other
// files in this directory test its policies without threads.

#include "server/scheduler/scheduler.h"

#include <future>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "kernels/cpu/backend.h"

namespace gemmd {
namespace {

// Multiplies `a` by the scalar 2 into `d`. A long `a` takes several subtasks.
JobPtr MakeDoublingJob(const std::vector<float>& a, std::vector<float>& d) {
  static constexpr float kWeight = 2;
  auto job = std::make_shared<Job>();
  job->subtasks = SubtaskIterator(
      {.batch_key = {SelectAccumulationOrder({.n = 1, .k = 1}), 1},
       .row_count = std::ssize(a),
       .first_problem = {.m = std::ssize(a),
                         .a = {a.data(), 1},
                         .b = {&kWeight, 1},
                         .epilogue = {.d = {d.data(), 1}}}},
      {.flops = 8192, .bytes = 1 << 20});
  return job;
}

void SubmitAndCancelJobs(Scheduler& scheduler, int caller_index) {
  for (int i = 0; i < 200; ++i) {
    const auto value = static_cast<float>(1000 * caller_index + i);
    const std::vector<float> a(i % 7 == 0 ? 4000 : 1, value);
    std::vector<float> d(a.size());
    const JobPtr job = MakeDoublingJob(a, d);
    job->connection = caller_index;
    std::promise<void> promise;  // Throws if it is set twice.
    const std::future<void> completed = promise.get_future();
    job->completion_handler =
        MakeCompletionHandler([promise = std::move(promise)](
                                  const Job&) mutable { promise.set_value(); });
    scheduler.SubmitJobs({job}, i % 2 == 0 ? DispatchMode::kAllowInline
                                           : DispatchMode::kEnqueue);
    job->cancelled = i % 3 == 0;
    completed.wait();
    if (job->cancelled && absl::IsCancelled(job->status)) continue;
    EXPECT_EQ(job->status, absl::OkStatus());
    EXPECT_THAT(d, testing::Each(2 * value));
  }
}

TEST(Scheduler, CompletesEachConcurrentJobOnceAndBecomesIdle) {
  const std::unique_ptr<Backend> backend = cpu::OpenBackend(2);
  Metrics metrics;
  Scheduler scheduler(StreamPool::Create(*backend, 2).value(), metrics,
                      /*worker_count=*/4);
  std::vector<std::jthread> callers(8);
  for (int i = 0; i < std::ssize(callers); ++i) {
    callers[i] = std::jthread(SubmitAndCancelJobs, std::ref(scheduler), i);
  }
  callers.clear();
  EXPECT_EQ(scheduler.stats().queued_job_count, 0);
  EXPECT_EQ(scheduler.stats().busy_stream_count, 0);
}

}  // namespace
}  // namespace gemmd
