#include "benchmarks/service/servers.h"

#include <map>
#include <memory>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "benchmarks/service/blas.h"
#include "common/base/file.h"
#include "common/base/status_macros.h"
#include "common/rpc/codec.h"
#include "common/rpc/messages.h"
#include "common/rpc/status.h"
#include "gemmd/v1/gemmd.grpc.pb.h"
#include "grpcpp/generic/async_generic_service.h"
#include "grpcpp/server_builder.h"

namespace gemmd::bench {
namespace {

absl::StatusOr<std::unique_ptr<grpc::Server>> StartServer(
    grpc::ServerBuilder& builder, const TlsFiles& tls) {
  auto credentials = grpc::InsecureServerCredentials();
  if (!tls.cert_file.empty()) {
    grpc::SslServerCredentialsOptions options;
    auto& key_cert_pair = options.pem_key_cert_pairs.emplace_back();
    GEMMD_ASSIGN_OR_RETURN(key_cert_pair.cert_chain,
                           ReadFile(tls.cert_file, 1 << 20));
    GEMMD_ASSIGN_OR_RETURN(key_cert_pair.private_key,
                           ReadFile(tls.key_file, 1 << 20));
    credentials = grpc::SslServerCredentials(options);
  }
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", credentials, &port);
  builder.SetMaxReceiveMessageSize(-1);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) {
    return absl::InternalError("cannot listen on 127.0.0.1:0");
  }
  absl::PrintF("ready grpc=127.0.0.1:%d\n", port);
  std::fflush(stdout);
  return server;
}

class BaselineService : public v1::Gemm::Service {
 public:
  grpc::Status Matmul(grpc::ServerContext* /*context*/,
                      const v1::MatmulRequest* request,
                      v1::MatmulResponse* response) override {
    return ToGrpc(ComputeMatmul(*request, *response->mutable_d()));
  }

  grpc::Status PutWeight(grpc::ServerContext* /*context*/,
                         grpc::ServerReader<v1::PutWeightRequest>* reader,
                         v1::PutWeightResponse* response) override {
    v1::PutWeightRequest request;
    reader->Read(&request);
    for (v1::PutWeightRequest chunk; reader->Read(&chunk);) {
      request.mutable_data()->append(chunk.data());
    }
    const absl::StatusOr<TensorView> view = GetMatrixView(request);
    if (!view.ok()) return ToGrpc(view.status());
    WriteSpec(view->spec, *response->mutable_weight());
    const absl::MutexLock lock(&mutex_);
    weights_[request.name()] = {view->spec, MakeResidentMatrix(*view)};
    return grpc::Status::OK;
  }

 private:
  struct Weight {
    TensorSpec spec;
    std::shared_ptr<const void> resident_matrix;
  };

  static absl::StatusOr<TensorView> GetMatrixView(const auto& message) {
    GEMMD_ASSIGN_OR_RETURN(const TensorSpec spec, ReadSpec("tensor", message));
    if (spec.dims.size() != 2 ||
        std::ssize(message.data()) != GetByteCount(spec)) {
      return absl::InvalidArgumentError(
          "expected a tensor of rank 2 whose data size matches its dims");
    }
    return TensorView{spec, message.data().data()};
  }

  absl::Status ComputeMatmul(const v1::MatmulRequest& request, v1::Tensor& d) {
    GEMMD_ASSIGN_OR_RETURN(const TensorView a, GetMatrixView(request.a()));
    TensorView b;
    std::shared_ptr<const void> resident_matrix;
    if (request.b().has_tensor()) {
      GEMMD_ASSIGN_OR_RETURN(b, GetMatrixView(request.b().tensor()));
    } else {
      const absl::ReaderMutexLock lock(&mutex_);
      const auto weight = weights_.find(request.b().weight().name());
      if (weight == weights_.end()) {
        return absl::NotFoundError("weight not found: " +
                                   request.b().weight().name());
      }
      b.spec = weight->second.spec;
      resident_matrix = weight->second.resident_matrix;
    }
    if (a.spec.dtype != b.spec.dtype || a.spec.dims[1] != b.spec.dims[1]) {
      return absl::InvalidArgumentError("a and b differ in dtype or k");
    }
    const TensorSpec spec = {a.spec.dtype, {a.spec.dims[0], b.spec.dims[0]}};
    WriteSpec(spec, d);
    d.mutable_data()->resize(GetByteCount(spec));
    RunBlasGemm(a, b, resident_matrix.get(), d.mutable_data()->data());
    return absl::OkStatus();
  }

  absl::Mutex mutex_;
  std::map<std::string, Weight> weights_ ABSL_GUARDED_BY(mutex_);
};

// One echo RPC. It is its own completion queue tag, and deletes itself when the
// RPC ends.
class EchoCall {
 public:
  EchoCall(grpc::AsyncGenericService& service,
           grpc::ServerCompletionQueue& queue)
      : service_(service), queue_(queue) {
    service.RequestCall(&context_, &stream_, &queue, &queue, this);
  }

  void HandleCompletion(bool ok) { (this->*next_handler_)(ok); }

 private:
  void HandleNewCall(bool ok) {
    if (ok) new EchoCall(service_, queue_);
    HandleWriteDone(ok);
  }

  void HandleWriteDone(bool ok) {
    if (!ok) return HandleFinishDone(ok);
    next_handler_ = &EchoCall::HandleReadDone;
    stream_.Read(&message_, this);
  }

  void HandleReadDone(bool ok) {
    next_handler_ = &EchoCall::HandleFinishDone;
    if (!ok) return stream_.Finish(grpc::Status::OK, this);
    const SliceBuffer slice_buffer =
        SliceBuffer::Create(message_).value_or(SliceBuffer());
    grpc::Slice copy(slice_buffer.size());
    slice_buffer.Copy({0, slice_buffer.size()},
                      const_cast<uint8_t*>(copy.begin()));
    if (copy.size() > 0 && *copy.begin() == 0) copy = copy.sub(0, 1);
    const grpc::ByteBuffer reply(&copy, 1);
    if (context_.method() == "/gemmd.v1.Gemm/Matmul") {
      return stream_.WriteAndFinish(reply, {}, grpc::Status::OK, this);
    }
    next_handler_ = &EchoCall::HandleWriteDone;
    stream_.Write(reply, this);
  }

  void HandleFinishDone(bool /*ok*/) { delete this; }

  grpc::AsyncGenericService& service_;
  grpc::ServerCompletionQueue& queue_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  grpc::ByteBuffer message_;
  void (EchoCall::*next_handler_)(bool) = &EchoCall::HandleNewCall;
};

}  // namespace

absl::Status RunBaselineServer(const TlsFiles& tls) {
  BaselineService service;
  grpc::ServerBuilder builder;
  builder.RegisterService(&service);
  GEMMD_ASSIGN_OR_RETURN(const auto server, StartServer(builder, tls));
  server->Wait();
  return absl::OkStatus();
}

absl::Status RunEchoServer(const TlsFiles& tls) {
  constexpr int kRequestedCallCount = 64;
  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  builder.RegisterAsyncGenericService(&service);
  std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues(
      std::max(2U, std::thread::hardware_concurrency() / 2));
  for (auto& queue : queues) queue = builder.AddCompletionQueue();
  GEMMD_ASSIGN_OR_RETURN(const auto server, StartServer(builder, tls));
  std::vector<std::jthread> threads;
  threads.reserve(queues.size());
  for (const auto& queue : queues) {
    threads.emplace_back([&service, &queue] {
      for (int i = 0; i < kRequestedCallCount; ++i) {
        new EchoCall(service, *queue);
      }
      void* tag = nullptr;
      for (bool ok = false; queue->Next(&tag, &ok);) {
        static_cast<EchoCall*>(tag)->HandleCompletion(ok);
      }
    });
  }
  return absl::OkStatus();
}

}  // namespace gemmd::bench
