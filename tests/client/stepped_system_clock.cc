// Replaces clock_gettime() in the program that links this file, and in its
// shared libraries, so that a test can step that process's system time: SIGUSR1
// sets it one hour back, and SIGUSR2 restores it.
//
// The time is never ahead of the kernel's. gRPC passes absolute system times to
// futex(), which would then block for an hour.

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <ctime>

namespace {

constinit std::atomic<int> offset_seconds = 0;

[[gnu::constructor]] void InstallSignalHandlers() {
  std::signal(SIGUSR1, [](int) { offset_seconds = -3600; });
  std::signal(SIGUSR2, [](int) { offset_seconds = 0; });
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int clock_gettime(clockid_t clock_id, timespec* time) noexcept {
  const auto result =
      static_cast<int>(syscall(SYS_clock_gettime, clock_id, time));
  if (result == 0 && clock_id == CLOCK_REALTIME) time->tv_sec += offset_seconds;
  return result;
}
