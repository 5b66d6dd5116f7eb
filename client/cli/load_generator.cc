#include "client/cli/load_generator.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <thread>
#include <utility>

#include "absl/synchronization/blocking_counter.h"
#include "absl/synchronization/mutex.h"
#include "common/base/clock.h"

namespace gemmd::cli {
namespace {

// Bucket i counts latencies of about exp(i / kBucketsPerLogUnit) nanoseconds.
constexpr double kBucketsPerLogUnit = 100;
constexpr int kBucketCount = 3000;  // Up to three hours.

class LoadGenerator {
 public:
  LoadGenerator(const LoadOptions& options, const RequestDriver& driver)
      : options_(options),
        driver_(driver),
        call_start_times_(options.caller_count),
        active_callers_(options.caller_count) {}

  absl::StatusOr<Measurement> MeasureLoad() {
    std::vector<std::jthread> threads;
    for (int caller_index = 0; caller_index < options_.caller_count;
         ++caller_index) {
      if (driver_.start) {
        StartAsyncCall(caller_index);
      } else {
        threads.emplace_back(&LoadGenerator::RunBlockingCalls, this,
                             caller_index);
      }
    }
    active_callers_.Wait();
    Measurement result = {.elapsed = GetSteadyTime() - run_start_time_,
                          .histogram = {histogram_.begin(), histogram_.end()}};
    for (const int64_t count : result.histogram) result.call_count += count;
    const absl::MutexLock lock(&mutex_);
    if (!first_error_.ok()) return first_error_;
    return result;
  }

 private:
  void StartAsyncCall(int caller_index) {
    call_start_times_[caller_index] = GetSteadyTime();
    driver_.start(caller_index, [this, caller_index](absl::Status status) {
      if (RecordCompletion(caller_index, std::move(status)))
        StartAsyncCall(caller_index);
    });
  }

  void RunBlockingCalls(int caller_index) {
    do {
      call_start_times_[caller_index] = GetSteadyTime();
    } while (RecordCompletion(caller_index, driver_.call(caller_index)));
  }

  // Returns whether the caller should issue another call.
  bool RecordCompletion(int caller_index, absl::Status status) {
    const TimePoint now = GetSteadyTime();
    const double latency_ns =
        absl::ToDoubleNanoseconds(now - call_start_times_[caller_index]);
    ++histogram_[std::min<int64_t>(
        std::lround(kBucketsPerLogUnit * std::log(std::max(latency_ns, 1.0))),
        kBucketCount - 1)];
    if (status.ok() && driver_.check) status = driver_.check(caller_index);
    if (!status.ok()) {
      const absl::MutexLock lock(&mutex_);
      first_error_.Update(status);
      has_failed_ = true;
    }
    const bool should_continue = now - run_start_time_ < options_.duration &&
                                 !has_failed_ &&
                                 !options_.stop.stop_requested();
    if (!should_continue) active_callers_.DecrementCount();
    return should_continue;
  }

  const LoadOptions& options_;
  const RequestDriver& driver_;
  const TimePoint run_start_time_ = GetSteadyTime();
  std::vector<TimePoint> call_start_times_;
  std::vector<std::atomic<int64_t>> histogram_ =
      decltype(histogram_)(kBucketCount);
  absl::BlockingCounter active_callers_;
  std::atomic<bool> has_failed_ = false;
  absl::Mutex mutex_;
  absl::Status first_error_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

double Measurement::calls_per_second() const {
  return static_cast<double>(call_count) / absl::ToDoubleSeconds(elapsed);
}

absl::Duration Measurement::GetLatencyQuantile(double fraction) const {
  const double target_count = fraction * static_cast<double>(call_count);
  int bucket = 0;
  for (int64_t cumulative_count = histogram[0];
       static_cast<double>(cumulative_count) < target_count;) {
    cumulative_count += histogram[++bucket];
  }
  return absl::Nanoseconds(std::exp(bucket / kBucketsPerLogUnit));
}

absl::StatusOr<Measurement> RunLoad(const LoadOptions& options,
                                    const RequestDriver& driver) {
  return LoadGenerator(options, driver).MeasureLoad();
}

}  // namespace gemmd::cli
