#include "benchmarks/service/open_loop.h"

#include <atomic>
#include <chrono>
#include <cmath>
#include <limits>
#include <mutex>
#include <optional>
#include <random>
#include <thread>
#include <utility>

#include "common/base/clock.h"
#include "common/base/status_macros.h"

namespace gemmd::bench {
namespace {

// Idle callers in LIFO order, so that a low load reuses a few connections and
// buffers. Thread-safe.
class IdleCallerStack {
 public:
  void PushCaller(int caller_index) {
    const std::lock_guard lock(mutex_);
    caller_indices_.push_back(caller_index);
  }

  std::optional<int> PopCaller() {
    const std::lock_guard lock(mutex_);
    if (caller_indices_.empty()) return std::nullopt;
    const int caller_index = caller_indices_.back();
    caller_indices_.pop_back();
    return caller_index;
  }

 private:
  std::mutex mutex_;
  std::vector<int> caller_indices_;
};

class OpenLoopRun {
 public:
  OpenLoopRun(const OpenLoopOptions& options,
              const std::vector<Arrival>& arrivals,
              const cli::RequestDriver& driver)
      : options_(options),
        arrivals_(arrivals),
        driver_(driver),
        idle_callers_(static_cast<size_t>(options.problem_count) *
                      options.thread_count),
        latencies_us_(arrivals.size(),
                      std::numeric_limits<double>::infinity()) {
    for (int i = options.caller_count - 1; i >= 0; --i) {
      idle_callers_[i % idle_callers_.size()].PushCaller(i);
    }
  }

  absl::StatusOr<std::vector<double>> MeasureLatencies() {
    // The delay lets the dispatcher threads start before the first arrival.
    start_time_ = GetSteadyTime() + absl::Milliseconds(5);
    std::vector<std::jthread> threads;
    for (int i = 0; i < options_.thread_count; ++i) {
      threads.emplace_back(&OpenLoopRun::DispatchArrivals, this, i);
    }
    threads.clear();
    while (in_flight_count_ > 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    if (has_failed_) return first_error_;
    return std::move(latencies_us_);
  }

 private:
  void DispatchArrivals(int thread_index) {
    for (size_t i = thread_index; i < arrivals_.size() && !has_failed_;
         i += options_.thread_count) {
      IdleCallerStack& callers =
          idle_callers_[thread_index * options_.problem_count +
                        arrivals_[i].problem_index];
      const TimePoint scheduled_time = start_time_ + arrivals_[i].time;
      const std::optional<int> caller_index =
          WaitForCaller(callers, scheduled_time);
      if (!caller_index) continue;
      ++in_flight_count_;
      driver_.start(*caller_index, [=, this, &callers](absl::Status status) {
        latencies_us_[i] =
            absl::ToDoubleMicroseconds(GetSteadyTime() - scheduled_time);
        if (status.ok()) status = driver_.check(*caller_index);
        if (!status.ok() && !has_failed_.exchange(true)) first_error_ = status;
        callers.PushCaller(*caller_index);
        --in_flight_count_;  // This object may now be destroyed.
      });
    }
  }

  // Returns an idle caller at `scheduled_time` or later, or nullopt after
  // max_dispatch_delay.
  std::optional<int> WaitForCaller(IdleCallerStack& callers,
                                   TimePoint scheduled_time) const {
    std::this_thread::sleep_until(
        (scheduled_time - options_.poll_time).ToChrono());
    for (;; std::this_thread::yield()) {
      const absl::Duration delay = GetSteadyTime() - scheduled_time;
      if (delay > options_.max_dispatch_delay) return std::nullopt;
      if (delay < absl::ZeroDuration()) continue;
      if (const auto caller_index = callers.PopCaller()) return caller_index;
    }
  }

  const OpenLoopOptions& options_;
  const std::vector<Arrival>& arrivals_;
  const cli::RequestDriver& driver_;
  std::vector<IdleCallerStack> idle_callers_;  // By thread, then by problem.
  std::vector<double> latencies_us_;
  TimePoint start_time_;
  std::atomic<int> in_flight_count_ = 0;
  std::atomic<bool> has_failed_ = false;
  absl::Status first_error_;  // Written by the thread that sets has_failed_.
};

}  // namespace

std::vector<Arrival> GeneratePoissonArrivals(
    double calls_per_second, int64_t arrival_count,
    const std::vector<double>& problem_weights, uint64_t seed) {
  std::mt19937_64 generator(seed);
  std::exponential_distribution<double> interval_seconds(calls_per_second);
  std::discrete_distribution<int> problem_indices(problem_weights.begin(),
                                                  problem_weights.end());
  std::vector<Arrival> arrivals(arrival_count);
  absl::Duration time;
  for (Arrival& arrival : arrivals) {
    time += absl::Seconds(interval_seconds(generator));
    arrival = {time, problem_indices(generator)};
  }
  return arrivals;
}

absl::StatusOr<std::vector<double>> RunOpenLoop(
    const OpenLoopOptions& options, const std::vector<Arrival>& arrivals,
    const cli::RequestDriver& driver) {
  return OpenLoopRun(options, arrivals, driver).MeasureLatencies();
}

absl::StatusOr<double> BisectRate(
    double passing_rate, double failing_rate, int step_count,
    absl::FunctionRef<absl::StatusOr<bool>(double)> test_rate) {
  for (int step = 0; step < step_count; ++step) {
    const double rate = std::sqrt(passing_rate * failing_rate);
    GEMMD_ASSIGN_OR_RETURN(const bool has_passed, test_rate(rate));
    (has_passed ? passing_rate : failing_rate) = rate;
  }
  return passing_rate;
}

}  // namespace gemmd::bench
