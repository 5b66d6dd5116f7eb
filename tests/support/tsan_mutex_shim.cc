// Abseil's synchronization primitives, for ThreadSanitizer builds. The system
// Abseil library is not instrumented, so TSan would miss its lock operations
// and report every guarded access as a race. These definitions interpose the
// shared library's symbols, and poll atomics that TSan does instrument.

#include <atomic>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "common/base/clock.h"

namespace absl {
ABSL_NAMESPACE_BEGIN
namespace {

bool PollUntil(Duration timeout, const auto& is_done) {
  const gemmd::TimePoint deadline = gemmd::GetSteadyTime() + timeout;
  while (!is_done()) {
    if (gemmd::GetSteadyTime() >= deadline) return false;
    SleepFor(Microseconds(100));
  }
  return true;
}

}  // namespace

Mutex::~Mutex() = default;
bool Mutex::TryLock() {
  return mu_.exchange(1, std::memory_order_acquire) == 0;
}
void Mutex::Unlock() { mu_.store(0, std::memory_order_release); }
void Mutex::Lock() {
  while (!TryLock()) std::this_thread::yield();
}
void Mutex::ReaderLock() { Lock(); }
void Mutex::ReaderUnlock() { Unlock(); }
void Mutex::AssertHeld() const {}

bool Mutex::AwaitWithDeadline(const Condition& cond, Time deadline) {
  return AwaitWithTimeout(cond, deadline - Now());
}
bool Mutex::AwaitWithTimeout(const Condition& cond, Duration timeout) {
  const gemmd::TimePoint deadline = gemmd::GetSteadyTime() + timeout;
  while (!cond.Eval() && gemmd::GetSteadyTime() < deadline) {
    CondVar().Wait(this);
  }
  return cond.Eval();
}
void Mutex::Await(const Condition& cond) {
  AwaitWithDeadline(cond, InfiniteFuture());
}
void Mutex::LockWhen(const Condition& cond) {
  Lock();
  Await(cond);
}

// Every wait returns with a spurious wakeup, so signalling is a no-op.
CondVar::~CondVar() = default;
void CondVar::Signal() {}
void CondVar::SignalAll() {}
void CondVar::Wait(Mutex* mu) {
  mu->Unlock();
  SleepFor(Microseconds(100));
  mu->Lock();
}
bool CondVar::WaitWithDeadline(Mutex* mu, Time deadline) {
  Wait(mu);
  return Now() >= deadline;
}

Notification::~Notification() = default;
void Notification::Notify() { notified_yet_ = true; }
bool Notification::WaitForNotificationWithTimeout(Duration timeout) const {
  return PollUntil(timeout, [&] { return HasBeenNotified(); });
}
void Notification::WaitForNotification() const {
  (void)WaitForNotificationWithTimeout(InfiniteDuration());
}

ABSL_NAMESPACE_END
}  // namespace absl

// The uninstrumented library also decrements a Status's reference count, so
// TSan reports a false race when a Status shared by two threads is freed.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" const char* __tsan_default_suppressions() {
  return "race:Status::Unref\n";
}
