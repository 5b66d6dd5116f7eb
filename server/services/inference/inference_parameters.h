// The request parameters of the Open Inference Protocol, as matmul options.

#ifndef GEMMD_SERVER_SERVICES_INFERENCE_INFERENCE_PARAMETERS_H_
#define GEMMD_SERVER_SERVICES_INFERENCE_INFERENCE_PARAMETERS_H_

#include <string>

#include "absl/status/status.h"
#include "inference/inference.pb.h"
#include "server/engine/matmul_request.h"

namespace gemmd {

// Applies one parameter of a ModelInferRequest. A parameter that is no option
// of the native API is ignored, since Triton's clients add their own.
//
// InvalidArgument: the value is invalid, or it is a native option that this
//                  protocol cannot express, or a misspelling of one.
absl::Status ApplyRequestParameter(const std::string& name,
                                   const inference::InferParameter& value,
                                   MatmulRequest& request);

// Checks one parameter of an input or output tensor, none of which is
// supported.
//
// InvalidArgument: it is a native option, which belongs on the request.
// Unimplemented:   it changes the meaning of the tensor's bytes.
absl::Status CheckTensorParameter(const std::string& name);

}  // namespace gemmd

#endif  // GEMMD_SERVER_SERVICES_INFERENCE_INFERENCE_PARAMETERS_H_
