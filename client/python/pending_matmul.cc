#include "client/python/pending_matmul.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <string_view>
#include <utility>

namespace gemmd::python {
namespace {

client::Operand ReadOperand(nb::handle operand, BufferViews& buffer_views) {
  if (!nb::isinstance<nb::str>(operand[0]))
    return buffer_views.AcquireView(operand);
  return client::WeightRef{nb::cast<std::string>(operand[0]),
                           nb::cast<std::string>(operand[1])};
}

[[noreturn]] void RaiseUnknownKeyword(std::string_view name) {
  RaiseStatus(absl::InternalError("gemmd._core has no setter for " +
                                  std::string(name)));
}

void SetTensor(PendingMatmul& matmul, std::string_view name,
               nb::handle operand) {
  client::MatmulRequest& request = matmul.request;
  BufferViews& buffer_views = matmul.buffer_views;
  if (name == "c") {
    request.c = buffer_views.AcquireView(operand);
  } else if (name == "bias") {
    request.bias = ReadOperand(operand, buffer_views);
  } else if (name == "scale_a") {
    request.scale_a = ReadOperand(operand, buffer_views);
  } else if (name == "scale_b") {
    request.scale_b = ReadOperand(operand, buffer_views);
  } else if (name == "out") {
    const TensorView out = buffer_views.AcquireView(operand, PyBUF_WRITABLE);
    request.out = {out.spec, const_cast<void*>(out.data)};
  } else {
    RaiseUnknownKeyword(name);
  }
}

void SetOption(PendingMatmul& matmul, std::string_view name, nb::handle value) {
  MatmulOptions& options = matmul.request.options;
  const auto read_bool = [&] { return static_cast<bool>(nb::bool_(value)); };
  const auto read_double = [&] {
    return static_cast<double>(nb::float_(value));
  };
  const auto read_int = [&] { return nb::cast<int>(value); };
  if (name == "trans_a") {
    options.trans_a = read_bool();
  } else if (name == "trans_b") {
    options.trans_b = read_bool();
  } else if (name == "round_a") {
    options.round_a = read_bool();
  } else if (name == "alpha") {
    options.alpha = read_double();
  } else if (name == "beta") {
    options.beta = read_double();
  } else if (name == "activation") {
    options.activation = Activation(read_int());
  } else if (name == "precision") {
    options.precision = Precision(read_int());
  } else if (name == "out_dtype") {
    options.out_dtype = kDTypes.at(read_int());
  } else if (name == "split_k") {
    options.split_k = read_int();
  } else if (name == "top_k") {
    options.top_k = read_int();
  } else {
    RaiseUnknownKeyword(name);
  }
}

client::MatmulResult& GetResultOrRaise(PendingMatmul& matmul) {
  if (!matmul.result.ok()) RaiseStatus(matmul.result.status());
  return *matmul.result;
}

nb::tuple GetResultMetadata(PendingMatmul& matmul) {
  const client::MatmulResult& result = GetResultOrRaise(matmul);
  const client::WeightVersions& versions = result.versions;
  return nb::make_tuple(nb::make_tuple(versions.b, versions.bias,
                                       versions.scale_a, versions.scale_b),
                        absl::ToDoubleSeconds(result.queue_time),
                        absl::ToDoubleSeconds(result.device_time),
                        result.batch_size);
}

}  // namespace

PendingMatmul::PendingMatmul(nb::handle a, nb::handle b,
                             std::optional<double> timeout_seconds)
    : Call(timeout_seconds),
      request{.a = buffer_views.AcquireView(a),
              .b = ReadOperand(b, buffer_views)} {}

void BindPendingMatmul(nb::module_& module) {
  nb::class_<PendingMatmul, Call>(module, "PendingMatmul")
      .def(nb::init<nb::handle, nb::handle, std::optional<double>>(), nb::arg(),
           nb::arg(), nb::arg().none())
      .def("set_tensor", SetTensor)
      .def("set_option", SetOption)
      .def("take_d",
           [](PendingMatmul& self) {
             return std::move(GetResultOrRaise(self).d);
           })
      .def("take_indices",
           [](PendingMatmul& self) {
             return std::move(GetResultOrRaise(self).indices);
           })
      .def("get_metadata", GetResultMetadata);
}

}  // namespace gemmd::python
