// Zero-copy exchange of array memory between Python and the C++ client. Every
// function requires the GIL.

#ifndef GEMMD_CLIENT_PYTHON_BUFFERS_H_
#define GEMMD_CLIENT_PYTHON_BUFFERS_H_

#include <nanobind/nanobind.h>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "common/tensor/tensor.h"

namespace gemmd::python {

namespace nb = nanobind;

// Releases the GIL for its lifetime. Python terminates a daemon thread that
// reacquires the GIL during interpreter shutdown by forced unwinding, which
// would abort the process from a destructor. Such a thread instead blocks in
// the destructor until the process exits.
class ScopedGilRelease {
 public:
  ScopedGilRelease() = default;
  ScopedGilRelease(const ScopedGilRelease&) = delete;
  ScopedGilRelease& operator=(const ScopedGilRelease&) = delete;
  ~ScopedGilRelease();

 private:
  PyThreadState* const state_ = PyEval_SaveThread();
};

// Owns Py_buffer views, which prevent their arrays from being freed or resized.
class BufferViews {
 public:
  BufferViews() = default;
  BufferViews(const BufferViews&) = delete;
  BufferViews& operator=(const BufferViews&) = delete;
  ~BufferViews();

  // `typed_array` is a pair of a C-contiguous array and its index in kDTypes.
  // `flags` are additional PyBUF_* flags. The result is valid until
  // destruction.
  TensorView AcquireView(nb::handle typed_array, int flags = 0);

 private:
  // A matmul has at most 7 arrays: a, b, c, bias, two scales and out.
  absl::InlinedVector<Py_buffer, 7> buffers_;
};

// Returns (index in kDTypes, shape).
nb::tuple ConvertSpecToTuple(const TensorSpec& spec);

// Binds the class Tensor, which implements the buffer protocol, and the
// functions on arrays.
void BindTensor(nb::module_& module);

// Raises the gemmd.Error subclass for the code of `status`.
[[noreturn]] void RaiseStatus(const absl::Status& status);

template <typename T>
T GetValueOrRaise(absl::StatusOr<T> result) {
  if (!result.ok()) RaiseStatus(result.status());
  return *std::move(result);
}

}  // namespace gemmd::python

#endif  // GEMMD_CLIENT_PYTHON_BUFFERS_H_
