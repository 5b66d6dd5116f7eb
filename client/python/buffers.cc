#include "client/python/buffers.h"

#include <nanobind/stl/string.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "common/formats/hasher.h"
#include "common/tensor/convert.h"

namespace gemmd::python {
namespace {

int GetBuffer(PyObject* self, Py_buffer* buffer, int flags) {
  Tensor& tensor = *nb::inst_ptr<Tensor>(self);
  return PyBuffer_FillInfo(buffer, self, tensor.data(),
                           GetByteCount(tensor.spec()),
                           /*readonly=*/0, flags);
}

Tensor ConvertArray(const std::string& field, nb::handle typed_array,
                    size_t dtype_index) {
  BufferViews buffer_views;
  const TensorView source = buffer_views.AcquireView(typed_array);
  absl::StatusOr<Tensor> converted = [&] {
    const ScopedGilRelease gil_release;
    return ConvertTensor(source, kDTypes.at(dtype_index));
  }();
  if (converted.ok()) return *std::move(converted);
  RaiseStatus(
      {converted.status().code(), absl::StrCat("cannot convert ", field, ": ",
                                               converted.status().message())});
}

// Returns the version that the daemon assigns to a put of `typed_array`.
std::string ComputeWeightVersion(nb::handle typed_array) {
  BufferViews buffer_views;
  const TensorView tensor = buffer_views.AcquireView(typed_array);
  const ScopedGilRelease gil_release;
  Hasher hasher(tensor.spec);
  hasher.Add({static_cast<const char*>(tensor.data),
              static_cast<size_t>(GetByteCount(tensor.spec))});
  return hasher.GetHexDigest();
}

}  // namespace

ScopedGilRelease::~ScopedGilRelease() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    while (true) pause();
  }
}

BufferViews::~BufferViews() {
  for (Py_buffer& buffer : buffers_) PyBuffer_Release(&buffer);
}

// PyBUF_FORMAT is not requested: the buffer protocol has no format code for
// bf16 or fp8.
TensorView BufferViews::AcquireView(nb::handle typed_array, int flags) {
  const auto pair = nb::cast<nb::tuple>(typed_array);
  const DType dtype = kDTypes.at(nb::cast<size_t>(pair[1]));
  Py_buffer& buffer = buffers_.emplace_back();
  if (PyObject_GetBuffer(pair[0].ptr(), &buffer, PyBUF_C_CONTIGUOUS | flags)) {
    buffers_.pop_back();
    throw nb::python_error();
  }
  if (buffer.itemsize != GetElementSize(dtype))
    throw nb::type_error("the array's itemsize does not match its dtype index");
  return {{dtype, Dims(buffer.shape, buffer.shape + buffer.ndim)}, buffer.buf};
}

nb::tuple ConvertSpecToTuple(const TensorSpec& spec) {
  const auto dims = nb::steal<nb::tuple>(PyTuple_New(std::ssize(spec.dims)));
  if (!dims.is_valid()) throw nb::python_error();
  for (Py_ssize_t i = 0; i < std::ssize(spec.dims); ++i) {
    PyTuple_SET_ITEM(dims.ptr(), i, nb::int_(spec.dims[i]).release().ptr());
  }
  return nb::make_tuple(static_cast<int>(spec.dtype), dims);
}

void BindTensor(nb::module_& module) {
  static PyType_Slot slots[] = {
      {Py_bf_getbuffer, reinterpret_cast<void*>(GetBuffer)}, {0, nullptr}};
  nb::class_<Tensor>(module, "Tensor", nb::type_slots(slots))
      .def_prop_ro("spec", [](const Tensor& tensor) {
        return ConvertSpecToTuple(tensor.spec());
      });
  module.def("convert_array", ConvertArray);
  module.def("compute_weight_version", ComputeWeightVersion);
}

void RaiseStatus(const absl::Status& status) {
  const nb::object exception =
      nb::module_::import_("gemmd._errors")
          .attr("make_error")(
              static_cast<int>(status.code()),
              nb::bytes(status.message().data(), status.message().size()));
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  throw nb::python_error();
}

}  // namespace gemmd::python
