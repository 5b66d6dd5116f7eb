// Per-call state, and completion delivery to a blocked thread or an asyncio
// event loop. The C++ client's threads never acquire the GIL.

#ifndef GEMMD_CLIENT_PYTHON_CALL_H_
#define GEMMD_CLIENT_PYTHON_CALL_H_

#include <optional>
#include <stop_token>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "client/cpp/client.h"
#include "client/cpp/internal/spin_notification.h"
#include "client/python/buffers.h"

namespace gemmd::python {

// The timeout and cancellation state of one call.
struct Call {
  explicit Call(std::optional<double> timeout_seconds);

  // Releases the GIL and blocks until `completion` is notified. If a signal
  // handler raises (KeyboardInterrupt, for example), cancels the call, waits
  // for its completion and propagates the exception.
  void WaitForCompletion(client::SpinNotification& completion);

  std::stop_source stop_source;
  client::CallOptions options;
};

// Passes completed calls from the C++ client's threads to an event loop.
class CompletedCallQueue {
 public:
  // Writes one byte to `wakeup_fd` whenever the queue becomes non-empty.
  explicit CompletedCallQueue(int wakeup_fd) : wakeup_fd_(wakeup_fd) {}

  // Steals a reference to `entry`. Does not require the GIL.
  void PushEntry(PyObject* entry);

  // Removes and returns all entries. Requires the GIL.
  nb::list PopEntries();

 private:
  const int wakeup_fd_;
  absl::Mutex mutex_;
  std::vector<PyObject*> entries_ ABSL_GUARDED_BY(mutex_);
};

void BindCalls(nb::module_& module);

}  // namespace gemmd::python

#endif  // GEMMD_CLIENT_PYTHON_CALL_H_
