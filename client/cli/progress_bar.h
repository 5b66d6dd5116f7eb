// Draws the progress of a transfer on stderr, if that is a terminal.

#ifndef GEMMD_CLIENT_CLI_PROGRESS_BAR_H_
#define GEMMD_CLIENT_CLI_PROGRESS_BAR_H_

#include "absl/time/time.h"
#include "client/cpp/options.h"
#include "common/base/clock.h"

namespace gemmd::cli {

// Is first drawn after 500 ms, and clears its line when destroyed.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // Returns options whose progress callback advances the bar from
  // `start_fraction` to `end_fraction`. This object must outlive the call.
  client::CallOptions MakeCallOptions(double start_fraction = 0,
                                      double end_fraction = 1);

 private:
  void DrawBar(double fraction);

  const TimePoint start_time_ = GetSteadyTime();
  TimePoint next_draw_time_ = start_time_ + absl::Milliseconds(500);
  bool is_drawn_ = false;
};

}  // namespace gemmd::cli

#endif  // GEMMD_CLIENT_CLI_PROGRESS_BAR_H_
