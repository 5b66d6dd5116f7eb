// Lets a watchdog read the duration of another thread's current operation.

#ifndef GEMMD_COMMON_BASE_STOPWATCH_H_
#define GEMMD_COMMON_BASE_STOPWATCH_H_

#include <atomic>
#include <cstdint>

#include "absl/time/time.h"
#include "common/base/clock.h"

namespace gemmd {

// Measures on the steady clock. Thread-safe and lock-free.
class Stopwatch {
 public:
  void Start() { start_nanoseconds_ = GetSteadyNanoseconds(); }
  void Stop() { start_nanoseconds_ = kStopped; }

  bool is_running() const { return start_nanoseconds_ != kStopped; }

  // Returns the time since Start(), or zero if the stopwatch is stopped.
  absl::Duration GetElapsedTime() const {
    const int64_t start = start_nanoseconds_;
    return absl::Nanoseconds(
        start == kStopped ? 0 : GetSteadyNanoseconds() - start);
  }

 private:
  static constexpr int64_t kStopped = -1;

  // std::atomic<TimePoint> is not lock-free.
  static int64_t GetSteadyNanoseconds() {
    return absl::ToInt64Nanoseconds(GetSteadyTime() - TimePoint());
  }

  std::atomic<int64_t> start_nanoseconds_ = kStopped;
};

}  // namespace gemmd

#endif  // GEMMD_COMMON_BASE_STOPWATCH_H_
