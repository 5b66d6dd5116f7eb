// The steady clock, on which every deadline and timeout is measured.

#ifndef GEMMD_COMMON_BASE_CLOCK_H_
#define GEMMD_COMMON_BASE_CLOCK_H_

#include <chrono>
#include <compare>

#include "absl/time/time.h"

namespace gemmd {

// A time on the steady clock. Unlike absl::Time, it is unaffected by changes to
// the system time. Arithmetic saturates at Min() and Max().
class TimePoint {
 public:
  constexpr TimePoint() = default;

  static constexpr TimePoint Min() {
    return TimePoint(-absl::InfiniteDuration());
  }
  static constexpr TimePoint Max() {
    return TimePoint(absl::InfiniteDuration());
  }

  // For the standard library's timed waits. Those of Debian's Abseil follow the
  // system time.
  std::chrono::steady_clock::time_point ToChrono() const {
    return std::chrono::steady_clock::time_point(
        absl::ToChronoNanoseconds(since_epoch_));
  }

  friend TimePoint operator+(TimePoint time, absl::Duration duration) {
    return TimePoint(time.since_epoch_ + duration);
  }
  friend TimePoint operator-(TimePoint time, absl::Duration duration) {
    return TimePoint(time.since_epoch_ - duration);
  }
  friend absl::Duration operator-(TimePoint end, TimePoint start) {
    return end.since_epoch_ - start.since_epoch_;
  }

  friend bool operator==(TimePoint, TimePoint) = default;
  friend std::strong_ordering operator<=>(TimePoint a, TimePoint b) {
    if (a == b) return std::strong_ordering::equal;
    return a.since_epoch_ < b.since_epoch_ ? std::strong_ordering::less
                                           : std::strong_ordering::greater;
  }

 private:
  constexpr explicit TimePoint(absl::Duration since_epoch)
      : since_epoch_(since_epoch) {}

  absl::Duration since_epoch_;
};

inline TimePoint GetSteadyTime() {
  return TimePoint() +
         absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace gemmd

#endif  // GEMMD_COMMON_BASE_CLOCK_H_
