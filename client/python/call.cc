#include "client/python/call.h"

#include <nanobind/stl/optional.h>
#include <sys/socket.h>

#include <utility>

#include "client/cpp/internal/spin_notification.h"

namespace gemmd::python {

Call::Call(std::optional<double> timeout_seconds) {
  options.stop = stop_source.get_token();
  if (timeout_seconds) options.timeout = absl::Seconds(*timeout_seconds);
}

void Call::WaitForCompletion(client::SpinNotification& completion) {
  const auto wait_for = [&](absl::Duration timeout) {
    const ScopedGilRelease gil_release;
    return completion.WaitForNotification(timeout);
  };
  while (!wait_for(absl::Milliseconds(50))) {
    if (PyErr_CheckSignals() == 0) continue;
    stop_source.request_stop();
    wait_for(absl::InfiniteDuration());
    throw nb::python_error();
  }
}

void CompletedCallQueue::PushEntry(PyObject* entry) {
  const absl::MutexLock lock(&mutex_);
  entries_.push_back(entry);
  if (entries_.size() == 1) send(wakeup_fd_, "!", 1, MSG_DONTWAIT);
}

nb::list CompletedCallQueue::PopEntries() {
  std::vector<PyObject*> entries;
  {
    const absl::MutexLock lock(&mutex_);
    entries.swap(entries_);
  }
  nb::list list;
  for (PyObject* entry : entries) list.append(nb::steal(entry));
  return list;
}

void BindCalls(nb::module_& module) {
  nb::class_<Call>(module, "Call")
      .def(nb::init<std::optional<double>>(), nb::arg("timeout").none())
      .def("cancel", [](Call& call) { call.stop_source.request_stop(); });
  nb::class_<CompletedCallQueue>(module, "CompletedCallQueue")
      .def(nb::init<int>())
      .def("pop_entries", &CompletedCallQueue::PopEntries);
}

}  // namespace gemmd::python
