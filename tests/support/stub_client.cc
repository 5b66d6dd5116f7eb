#include "tests/support/stub_client.h"

#include <algorithm>
#include <random>
#include <stdexcept>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/clock.h"
#include "common/rpc/deadline.h"
#include "common/rpc/messages.h"
#include "common/rpc/status.h"
#include "common/tensor/convert.h"
#include "grpcpp/create_channel.h"

namespace gemmd::e2e {

v1::Tensor MakeRandomTensor(const TensorSpec& spec, int seed) {
  std::mt19937 generator(seed);
  std::normal_distribution<float> distribution(
      0, spec.dtype == DType::kI8 ? 40 : 1);
  std::vector<double> values(GetElementCount(spec.dims));
  for (double& value : values) value = distribution(generator);
  return MakeTensor(spec, values);
}

v1::Tensor MakeTensor(const TensorSpec& spec,
                      const std::vector<double>& values) {
  v1::Tensor tensor;
  WriteSpec(spec, tensor);
  tensor.mutable_data()->resize(GetByteCount(spec));
  ConvertTensor({{DType::kF64, spec.dims}, values.data()}, spec.dtype,
                tensor.mutable_data()->data());
  return tensor;
}

std::vector<double> GetTensorValues(const v1::Tensor& tensor) {
  const TensorSpec spec = ReadSpec("tensor", tensor).value();
  if (GetByteCount(spec) != std::ssize(tensor.data())) {
    throw std::runtime_error(
        absl::StrCat("tensor.data has ", tensor.data().size(),
                     " bytes, expected ", GetByteCount(spec)));
  }
  std::vector<double> values(GetElementCount(spec.dims));
  ConvertTensor({spec, tensor.data().data()}, DType::kF64, values.data());
  return values;
}

v1::MatmulRequest MakeMatmulRequest(const v1::Tensor& a, const v1::Tensor& b) {
  v1::MatmulRequest request;
  *request.mutable_a() = a;
  *request.mutable_b()->mutable_tensor() = b;
  return request;
}

v1::MatmulRequest MakeMatmulRequest(const v1::Tensor& a,
                                    const std::string& weight_name) {
  v1::MatmulRequest request;
  *request.mutable_a() = a;
  request.mutable_b()->mutable_weight()->set_name(weight_name);
  return request;
}

v1::MatmulRequest MakeOuterProductRequest(int64_t result_bytes) {
  return MakeMatmulRequest(
      MakeRandomTensor({DType::kF32, {result_bytes / 2048, 1}}),
      MakeRandomTensor({DType::kF32, {1, 512}}));
}

v1::StreamCall MakeStreamCall(uint64_t id, const v1::MatmulRequest& request) {
  v1::StreamCall call;
  call.set_id(id);
  *call.mutable_matmul() = request;
  return call;
}

std::unique_ptr<Daemon> StartDaemon(const std::vector<std::string>& flags,
                                    const std::string& program) {
  return Daemon::Start(flags, program).value();
}

std::string GetNonzeroGauges(const Daemon& daemon) {
  std::string nonzero_gauges;
  for (const char* name :
       {"gemmd_open_rpcs", "gemmd_waiting_streams", "gemmd_queue_depth",
        "gemmd_busy_lanes", "gemmd_memory_used_bytes"}) {
    if (const double value = daemon.GetMetric(name); value != 0) {
      absl::StrAppend(&nonzero_gauges, name, "=", value, " ");
    }
  }
  return nonzero_gauges;
}

bool StubStream::Write(const std::vector<v1::StreamCall>& calls) {
  v1::MatmulStreamRequest message;
  message.mutable_calls()->Add(calls.begin(), calls.end());
  return Write(message);
}

std::map<uint64_t, v1::StreamReply> StubStream::ReadReplies(
    size_t min_reply_count) {
  std::map<uint64_t, v1::StreamReply> replies;
  for (v1::MatmulStreamResponse message;
       replies.size() < min_reply_count && stream_->Read(&message);) {
    for (v1::StreamReply& reply : *message.mutable_replies()) {
      if (!replies.try_emplace(reply.id(), std::move(reply)).second) {
        throw std::runtime_error(
            absl::StrCat("duplicate reply for call id ", reply.id()));
      }
    }
  }
  return replies;
}

v1::StreamReply StubStream::SendAndReceive(const v1::StreamCall& call) {
  Write({call});
  return ReadReplies(1).at(call.id());
}

bool StubStream::WaitForDrainNotice() {
  v1::MatmulStreamResponse message;
  return stream_->Read(&message) && message.goodbye();
}

absl::Status StubStream::Finish() { return FromGrpc(stream_->Finish()); }

StubClient::StubClient(const std::string& target,
                       grpc::ChannelArguments arguments) {
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // When several threads connect at once, gRPC 1.51 occasionally fails a TCP
  // connection with ENOENT. gemmd's own client retries, but stubs do not.
  for (int attempt = 0; attempt < 3; ++attempt) {
    channel_ = grpc::CreateCustomChannel(
        target, grpc::InsecureChannelCredentials(), arguments);
    const auto deadline = ToGrpcDeadline(GetSteadyTime() + absl::Seconds(1));
    grpc_connectivity_state state = channel_->GetState(/*try_to_connect=*/true);
    while ((state == GRPC_CHANNEL_IDLE || state == GRPC_CHANNEL_CONNECTING) &&
           channel_->WaitForStateChange(state, deadline)) {
      state = channel_->GetState(/*try_to_connect=*/false);
    }
    if (state != GRPC_CHANNEL_TRANSIENT_FAILURE) break;
  }
  stub_ = v1::Gemm::NewStub(channel_);
}

absl::StatusOr<v1::MatmulResponse> StubClient::Matmul(
    const v1::MatmulRequest& request, absl::Duration timeout) {
  grpc::ClientContext context;
  context.set_deadline(ToGrpcDeadline(GetSteadyTime() + timeout));
  v1::MatmulResponse response;
  const absl::Status status =
      FromGrpc(stub_->Matmul(&context, request, &response));
  if (status.ok()) return response;
  const auto& trailers = context.GetServerTrailingMetadata();
  return trailers.contains(kRetryDelayKey)
             ? AttachRetryDelay(status, absl::Milliseconds(1))
             : status;
}

absl::StatusOr<std::string> StubClient::PutWeight(const std::string& name,
                                                  const v1::Tensor& tensor) {
  grpc::ClientContext context;
  v1::PutWeightResponse response;
  const auto writer = stub_->PutWeight(&context, &response);
  v1::PutWeightRequest request;
  request.set_name(name);
  request.set_dtype(tensor.dtype());
  *request.mutable_dims() = tensor.dims();
  for (size_t offset = 0; offset <= tensor.data().size();
       offset += kChunkBytes) {
    request.set_data(tensor.data().substr(offset, kChunkBytes));
    writer->Write(request);
  }
  writer->WritesDone();
  const absl::Status status = FromGrpc(writer->Finish());
  if (!status.ok()) return status;
  return response.weight().version();
}

}  // namespace gemmd::e2e
