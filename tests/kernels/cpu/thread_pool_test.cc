#include "kernels/cpu/thread_pool.h"

#include <latch>
#include <thread>
#include <vector>

#include "gtest/gtest.h"

namespace gemmd::cpu {
namespace {

TEST(ThreadPool, RunsEachTaskOnceWithConcurrentCallers) {
  ThreadPool pool(4);
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 3; ++caller) {
    callers.emplace_back([&] {
      for (int task_count = 0; task_count < 200; ++task_count) {
        std::vector<int> call_counts(task_count);
        pool.ParallelFor({task_count}, [&](int64_t task_index) {
          ++call_counts[task_index];
        });
        ASSERT_EQ(call_counts, std::vector(task_count, 1));
      }
    });
  }
}

TEST(ThreadPool, RunsTasksConcurrently) {
  ThreadPool pool(3);
  std::latch all_started(3);
  pool.ParallelFor({3}, [&](int64_t) { all_started.arrive_and_wait(); });
  EXPECT_TRUE(all_started.try_wait());
}

TEST(ThreadPool, CallerCompletesLoopWhileAllWorkersAreBusy) {
  ThreadPool pool(2);
  std::latch all_threads_busy(3);
  std::latch unblock_tasks(1);
  const std::jthread blocking_caller([&] {
    pool.ParallelFor({2}, [&](int64_t) {
      all_threads_busy.count_down();
      unblock_tasks.wait();
    });
  });
  all_threads_busy.arrive_and_wait();

  int call_count = 0;
  pool.ParallelFor({5}, [&](int64_t) { ++call_count; });
  unblock_tasks.count_down();

  EXPECT_EQ(call_count, 5);
}

TEST(ThreadPool, MaxThreadCountOfOneRunsOnCallingThread) {
  ThreadPool pool(4);
  std::vector<std::thread::id> thread_ids(1000);
  pool.ParallelFor({.task_count = 1000, .max_thread_count = 1},
                   [&](int64_t task_index) {
                     thread_ids[task_index] = std::this_thread::get_id();
                   });
  EXPECT_EQ(thread_ids, std::vector(1000, std::this_thread::get_id()));
}

}  // namespace
}  // namespace gemmd::cpu
