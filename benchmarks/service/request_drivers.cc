#include "benchmarks/service/request_drivers.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <memory>
#include <utility>

#include "absl/synchronization/blocking_counter.h"
#include "client/cpp/client.h"
#include "client/cpp/internal/credentials.h"
#include "client/cpp/internal/event_loop.h"
#include "common/base/core_count.h"
#include "common/base/status_macros.h"
#include "common/rpc/codec.h"
#include "common/rpc/messages.h"
#include "common/rpc/status.h"
#include "gemmd/v1/gemmd.grpc.pb.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/generic/generic_stub.h"

namespace gemmd::bench {
namespace {

using cli::RequestDriver;
using client::EventLoop;

class LibraryDriver {
 public:
  LibraryDriver(client::Client client, const LoadSpec& load_spec,
                absl::Duration* device_time)
      : load_spec_(load_spec),
        device_time_(device_time),
        client_(std::move(client)) {}

  absl::Status AddCaller(int top_k) {
    const size_t index = caller_states_.size() % load_spec_.problems.size();
    const MatmulProblem& problem = load_spec_.problems[index];
    CallerState& state = caller_states_.emplace_back();
    state.request = {.a = problem.a.view(),
                     .b = problem.b.view(),
                     .options = {.trans_b = true}};
    if (!load_spec_.weight_names.empty()) {
      state.request.b = client::WeightRef{load_spec_.weight_names[index]};
    }
    if (top_k > 0) {
      state.request.options.top_k = top_k;
      state.expected = &expected_indices_;
      if (caller_states_.size() > 1) return absl::OkStatus();
      GEMMD_ASSIGN_OR_RETURN(expected_indices_,
                             ComputeTopKIndices(problem.d, top_k));
      return absl::OkStatus();
    }
    state.expected = &problem.d;
    GEMMD_ASSIGN_OR_RETURN(state.actual, Tensor::Allocate(problem.d.spec()));
    state.request.out = {problem.d.spec(), state.actual.data()};
    return absl::OkStatus();
  }

  absl::Status RunCall(int caller_index) {
    return StoreResult(caller_index,
                       client_.Matmul(caller_states_[caller_index].request));
  }

  void StartCall(int caller_index, RequestDriver::Done done) {
    client_.MatmulAsync(
        caller_states_[caller_index].request, {},
        [this, caller_index, done = std::move(done)](auto result) {
          done(StoreResult(caller_index, std::move(result)));
        });
  }

  absl::Status VerifyLastResult(int caller_index) {
    CallerState& state = caller_states_[caller_index];
    return VerifyAndInvalidateResult(
        std::span(state.actual.data(), GetByteCount(state.actual.spec())),
        *state.expected);
  }

 private:
  struct CallerState {
    client::MatmulRequest request;
    Tensor actual;
    const Tensor* expected = nullptr;
  };

  absl::Status StoreResult(int caller_index,
                           absl::StatusOr<client::MatmulResult> result) {
    if (result.ok() && !caller_states_[caller_index].request.out) {
      caller_states_[caller_index].actual = std::move(result->indices);
    }
    if (result.ok() && device_time_ != nullptr) {
      *device_time_ = result->device_time;
    }
    return result.status();
  }

  const LoadSpec& load_spec_;
  absl::Duration* const device_time_;
  Tensor expected_indices_;
  std::deque<CallerState> caller_states_;
  client::Client client_;
};

// gRPC channels, and the event loops that poll their RPCs.
struct ChannelPool {
  absl::Status OpenChannels(const client::ClientOptions& server,
                            int thread_count) {
    GEMMD_ASSIGN_OR_RETURN(channels, CreateChannels(server));
    loops.resize(thread_count);
    for (EventLoop& loop : loops) loop.Post([] {});
    return absl::OkStatus();
  }

  auto GetChannel(size_t i) const { return channels[i % channels.size()]; }
  grpc::CompletionQueue* GetQueue(size_t i) {
    return loops[i % loops.size()].queue();
  }

  std::vector<std::shared_ptr<grpc::Channel>> channels;
  std::deque<EventLoop> loops;
};

void WriteTensor(const Tensor& tensor, v1::Tensor& message) {
  WriteSpec(tensor.spec(), message);
  message.set_data(tensor.data(), GetByteCount(tensor.spec()));
}

// MatmulRequest.a and MatmulResponse.d have the same field number, so an echoed
// request without other tensors parses as a response.
class StubDriver {
 public:
  StubDriver(const LoadSpec& load_spec, ResponseKind response_kind)
      : load_spec_(load_spec),
        response_kind_(response_kind),
        caller_states_(load_spec.caller_count) {
    for (size_t i = 0; i < load_spec.problems.size(); ++i) {
      v1::MatmulRequest& request = requests_.emplace_back();
      WriteTensor(load_spec.problems[i].a, *request.mutable_a());
      if (response_kind == ResponseKind::kEcho) continue;
      request.set_trans_b(true);
      if (load_spec.weight_names.empty()) {
        WriteTensor(load_spec.problems[i].b,
                    *request.mutable_b()->mutable_tensor());
      } else {
        request.mutable_b()->mutable_weight()->set_name(
            load_spec.weight_names[i]);
      }
    }
  }

  absl::Status OpenChannels(const client::ClientOptions& server) {
    GEMMD_RETURN_IF_ERROR(channel_pool_.OpenChannels(
        server, std::min(load_spec_.caller_count, GetUsableCoreCount())));
    for (size_t i = 0; i < caller_states_.size(); ++i) {
      caller_states_[i].stub = v1::Gemm::NewStub(channel_pool_.GetChannel(i));
    }
    return absl::OkStatus();
  }

  void StartCall(int caller_index, RequestDriver::Done done) {
    CallerState& state = caller_states_[caller_index];
    state.context.emplace();
    state.stub
        ->AsyncMatmul(&*state.context,
                      requests_[caller_index % requests_.size()],
                      channel_pool_.GetQueue(caller_index))
        ->Finish(&state.response, &state.status,
                 EventLoop::MakeTag([&state, done = std::move(done)](bool) {
                   done(FromGrpc(state.status));
                 }));
  }

  absl::Status VerifyLastResult(int caller_index) const {
    const MatmulProblem& problem =
        load_spec_.problems[caller_index % requests_.size()];
    const std::string& d = caller_states_[caller_index].response.d().data();
    return VerifyResult(
        d.data(), std::ssize(d),
        response_kind_ == ResponseKind::kEcho ? problem.a : problem.d);
  }

 private:
  struct CallerState {
    std::unique_ptr<v1::Gemm::Stub> stub;
    std::optional<grpc::ClientContext> context;
    v1::MatmulResponse response;
    grpc::Status status;
  };

  const LoadSpec& load_spec_;
  const ResponseKind response_kind_;
  ChannelPool channel_pool_;
  std::vector<v1::MatmulRequest> requests_;
  std::vector<CallerState> caller_states_;
};

class EchoDriver {
 public:
  explicit EchoDriver(const EchoLoadSpec& load_spec)
      : streams_per_call_(load_spec.echoed_message_count +
                          load_spec.one_way_message_count),
        calls_(load_spec.caller_count),
        streams_(load_spec.caller_count * streams_per_call_) {
    for (int64_t i = 0; i < std::ssize(streams_); ++i) {
      const bool is_echoed =
          i % streams_per_call_ >= load_spec.one_way_message_count;
      streams_[i].request_bytes.assign(load_spec.message_bytes,
                                       is_echoed ? 'x' : '\0');
    }
  }

  ~EchoDriver() {
    RunOnAllStreams([](EchoStream& stream, void* tag) {
      stream.context.TryCancel();
      stream.rpc->Finish(&stream.status, tag);
    });
  }

  absl::Status OpenChannels(const client::ClientOptions& server) {
    const int thread_count =
        std::min<int>(server.connections, std::ssize(streams_));
    if (absl::Status status = channel_pool_.OpenChannels(server, thread_count);
        !status.ok()) {
      streams_.clear();
      return status;
    }
    size_t i = 0;
    RunOnAllStreams([&](EchoStream& stream, void* tag) {
      stream.loop = &channel_pool_.loops[i % thread_count];
      stream.rpc =
          grpc::GenericStub(channel_pool_.GetChannel(i++))
              .PrepareCall(&stream.context, "/Echo/Echo", stream.loop->queue());
      stream.rpc->StartCall(tag);
    });
    return absl::OkStatus();
  }

  void StartCall(int caller_index, RequestDriver::Done done) {
    PendingCall& call = calls_[caller_index];
    call.done = std::move(done);
    call.pending_operation_count = 2 * streams_per_call_;
    if (streams_per_call_ == 1) {
      return SendAndReceive(streams_[caller_index], call);
    }
    for (int64_t j = caller_index * streams_per_call_;
         j < (caller_index + 1) * streams_per_call_; ++j) {
      streams_[j].loop->Post(
          [&stream = streams_[j], &call] { SendAndReceive(stream, call); });
    }
  }

  absl::Status VerifyLastResult(int caller_index) const {
    for (int64_t j = caller_index * streams_per_call_;
         j < (caller_index + 1) * streams_per_call_; ++j) {
      const std::string_view request_bytes = streams_[j].request_bytes;
      if (streams_[j].response_bytes != (request_bytes[0] == 0
                                             ? request_bytes.substr(0, 1)
                                             : request_bytes)) {
        return absl::DataLossError(
            "the echo response is missing or differs from the request");
      }
    }
    return absl::OkStatus();
  }

 private:
  struct EchoStream {
    grpc::ClientContext context;
    std::unique_ptr<grpc::GenericClientAsyncReaderWriter> rpc;
    EventLoop* loop = nullptr;
    std::string request_bytes;
    std::string response_bytes;
    grpc::ByteBuffer buffer;
    grpc::Status status;
  };

  struct PendingCall {
    void CompleteOperation() {
      if (--pending_operation_count == 0) {
        std::exchange(done, nullptr)(absl::OkStatus());
      }
    }
    std::atomic<int64_t> pending_operation_count;  // Reads and writes.
    RequestDriver::Done done;
  };

  static void SendAndReceive(EchoStream& stream, PendingCall& call) {
    const grpc::Slice slice(stream.request_bytes.data(),
                            stream.request_bytes.size(),
                            grpc::Slice::STATIC_SLICE);
    stream.rpc->Write(
        grpc::ByteBuffer(&slice, 1),
        EventLoop::MakeTag([&call](bool) { call.CompleteOperation(); }));
    stream.rpc->Read(&stream.buffer, EventLoop::MakeTag([&stream, &call](bool) {
      const SliceBuffer slice_buffer =
          SliceBuffer::Create(stream.buffer).value_or(SliceBuffer());
      stream.buffer.Clear();
      stream.response_bytes.resize(slice_buffer.size());
      slice_buffer.Copy({0, slice_buffer.size()}, stream.response_bytes.data());
      call.CompleteOperation();
    }));
  }

  // Calls `start_operation` on each stream, and waits for all completions.
  void RunOnAllStreams(
      const std::function<void(EchoStream&, void* tag)>& start_operation) {
    absl::BlockingCounter pending_operations(static_cast<int>(streams_.size()));
    for (EchoStream& stream : streams_) {
      start_operation(stream, EventLoop::MakeTag([&](bool) {
                        pending_operations.DecrementCount();
                      }));
    }
    pending_operations.Wait();
  }

  const int64_t streams_per_call_;
  ChannelPool channel_pool_;
  std::vector<PendingCall> calls_;
  std::vector<EchoStream> streams_;
};

template <typename T>
RequestDriver MakeRequestDriver(const std::shared_ptr<T>& implementation) {
  return {.start = std::bind_front(&T::StartCall, implementation),
          .check = std::bind_front(&T::VerifyLastResult, implementation)};
}

}  // namespace

absl::StatusOr<std::vector<std::shared_ptr<grpc::Channel>>> CreateChannels(
    const client::ClientOptions& server) {
  GEMMD_ASSIGN_OR_RETURN(const auto credentials, ReadCredentials(server));
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  std::vector<std::shared_ptr<grpc::Channel>> channels(server.connections);
  for (auto& channel : channels) {
    channel = grpc::CreateCustomChannel(server.server, credentials, arguments);
  }
  return channels;
}

absl::StatusOr<RequestDriver> CreateLibraryDriver(
    const client::ClientOptions& server, const LoadSpec& load_spec,
    LibraryDriverOptions driver_options) {
  GEMMD_ASSIGN_OR_RETURN(auto client, client::Client::Create(server));
  const auto library_driver = std::make_shared<LibraryDriver>(
      std::move(client), load_spec, driver_options.device_time);
  for (int i = 0; i < load_spec.caller_count; ++i) {
    GEMMD_RETURN_IF_ERROR(library_driver->AddCaller(driver_options.top_k));
  }
  RequestDriver driver = MakeRequestDriver(library_driver);
  if (driver_options.is_blocking) {
    driver.start = nullptr;
    driver.call = std::bind_front(&LibraryDriver::RunCall, library_driver);
  }
  return driver;
}

absl::StatusOr<RequestDriver> CreateStubDriver(
    const client::ClientOptions& server, const LoadSpec& load_spec,
    ResponseKind response_kind) {
  const auto stub_driver =
      std::make_shared<StubDriver>(load_spec, response_kind);
  GEMMD_RETURN_IF_ERROR(stub_driver->OpenChannels(server));
  return MakeRequestDriver(stub_driver);
}

absl::StatusOr<RequestDriver> CreateEchoDriver(
    const client::ClientOptions& server, const EchoLoadSpec& load_spec) {
  const auto echo_driver = std::make_shared<EchoDriver>(load_spec);
  GEMMD_RETURN_IF_ERROR(echo_driver->OpenChannels(server));
  return MakeRequestDriver(echo_driver);
}

}  // namespace gemmd::bench
