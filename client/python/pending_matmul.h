// One matmul call from Python: its input buffers, request and result.

#ifndef GEMMD_CLIENT_PYTHON_PENDING_MATMUL_H_
#define GEMMD_CLIENT_PYTHON_PENDING_MATMUL_H_

#include "client/python/call.h"

namespace gemmd::python {

struct PendingMatmul : Call {
  // `a` is a typed array (see BufferViews::AcquireView). `b` is a typed array,
  // or a pair of a weight name and a version.
  PendingMatmul(nb::handle a, nb::handle b,
                std::optional<double> timeout_seconds);

  BufferViews buffer_views;
  client::MatmulRequest request;
  absl::StatusOr<client::MatmulResult> result;
};

void BindPendingMatmul(nb::module_& module);

}  // namespace gemmd::python

#endif  // GEMMD_CLIENT_PYTHON_PENDING_MATMUL_H_
