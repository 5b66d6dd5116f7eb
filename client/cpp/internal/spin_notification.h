// Blocks a caller's thread until its call completes.

#ifndef GEMMD_CLIENT_CPP_INTERNAL_SPIN_NOTIFICATION_H_
#define GEMMD_CLIENT_CPP_INTERNAL_SPIN_NOTIFICATION_H_

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "absl/time/time.h"

namespace gemmd::client {

// A one-shot event whose timeout is on the steady clock. Thread-safe; the
// waiter may destroy it as soon as a wait has returned true.
//
// A thread wake-up is a large part of the latency of a small call to a local
// daemon. A thread whose previous wait was short therefore spins before it
// blocks. At most one thread per process spins.
class SpinNotification {
 public:
  ~SpinNotification();

  void Notify();

  // Returns whether Notify() was called within about `timeout`.
  bool WaitForNotification(
      absl::Duration timeout = absl::InfiniteDuration()) const;

 private:
  mutable std::mutex mutex_;
  mutable std::condition_variable notified_;
  std::atomic<bool> is_notified_ = false;  // Written under mutex_.
};

}  // namespace gemmd::client

#endif  // GEMMD_CLIENT_CPP_INTERNAL_SPIN_NOTIFICATION_H_
