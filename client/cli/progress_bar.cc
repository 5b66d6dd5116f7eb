#include "client/cli/progress_bar.h"

#include <unistd.h>

#include <string>

#include "absl/strings/str_format.h"

namespace gemmd::cli {

ProgressBar::~ProgressBar() {
  if (is_drawn_) absl::FPrintF(stderr, "\r\33[K");
}

client::CallOptions ProgressBar::MakeCallOptions(double start_fraction,
                                                 double end_fraction) {
  if (isatty(STDERR_FILENO) == 0) return {};
  return {.progress = [this, start_fraction, end_fraction](double fraction) {
    DrawBar(start_fraction + (end_fraction - start_fraction) * fraction);
  }};
}

void ProgressBar::DrawBar(double fraction) {
  constexpr int kWidth = 40;
  const TimePoint now = GetSteadyTime();
  if (now < next_draw_time_) return;
  next_draw_time_ = now + absl::Milliseconds(100);
  is_drawn_ = true;
  absl::FPrintF(stderr, "\r[%-*s] %3.0f%%  %.0f s", kWidth,
                std::string(static_cast<int>(fraction * kWidth), '#'),
                100 * fraction, absl::ToDoubleSeconds(now - start_time_));
}

}  // namespace gemmd::cli
