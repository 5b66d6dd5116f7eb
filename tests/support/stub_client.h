// A test client that uses only the generated gRPC stubs.

#ifndef GEMMD_TESTS_SUPPORT_STUB_CLIENT_H_
#define GEMMD_TESTS_SUPPORT_STUB_CLIENT_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/tensor/tensor.h"
#include "gemmd/v1/gemmd.grpc.pb.h"
#include "grpcpp/channel.h"
#include "grpcpp/support/channel_arguments.h"
#include "tests/support/daemon.h"

namespace gemmd::e2e {

// Returns a tensor of normally distributed values, determined by `seed`.
v1::Tensor MakeRandomTensor(const TensorSpec& spec, int seed = 0);
v1::Tensor MakeTensor(const TensorSpec& spec,
                      const std::vector<double>& values);
std::vector<double> GetTensorValues(const v1::Tensor& tensor);

v1::MatmulRequest MakeMatmulRequest(const v1::Tensor& a, const v1::Tensor& b);
v1::MatmulRequest MakeMatmulRequest(const v1::Tensor& a,
                                    const std::string& weight_name);

// Returns a request with small inputs (k = 1) and a result of about
// `result_bytes`.
v1::MatmulRequest MakeOuterProductRequest(int64_t result_bytes);

v1::StreamCall MakeStreamCall(uint64_t id, const v1::MatmulRequest& request);

// Calls Daemon::Start(). On failure, throws an exception that contains the
// daemon's stderr.
std::unique_ptr<Daemon> StartDaemon(const std::vector<std::string>& flags = {},
                                    const std::string& program = "gemmd");

// Returns "name=value " for each request or request-memory gauge that is
// nonzero.
std::string GetNonzeroGauges(const Daemon& daemon);

// One MatmulStream RPC. One thread may write while another reads.
class StubStream {
 public:
  explicit StubStream(v1::Gemm::Stub& stub)
      : stream_(stub.MatmulStream(&context_)) {}
  ~StubStream() { Cancel(); }

  bool Write(const v1::MatmulStreamRequest& message) {
    return stream_->Write(message);
  }
  bool Write(const std::vector<v1::StreamCall>& calls);

  // Returns at least `min_reply_count` replies, keyed by call id, or fewer if
  // the stream ends.
  std::map<uint64_t, v1::StreamReply> ReadReplies(size_t min_reply_count);

  // Writes one call, and returns the next reply.
  v1::StreamReply SendAndReceive(const v1::StreamCall& call);

  bool WaitForDrainNotice();
  void CloseWrites() { stream_->WritesDone(); }
  absl::Status Finish();
  void Cancel() { context_.TryCancel(); }

 private:
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::MatmulStreamRequest,
                                           v1::MatmulStreamResponse>>
      stream_;
};

// A client with a dedicated connection. Thread-safe.
class StubClient {
 public:
  explicit StubClient(const std::string& target,
                      grpc::ChannelArguments arguments = {});
  explicit StubClient(const Daemon& daemon) : StubClient(daemon.address()) {}

  // An error has a retry delay if the server's trailing metadata has one.
  absl::StatusOr<v1::MatmulResponse> Matmul(
      const v1::MatmulRequest& request,
      absl::Duration timeout = absl::Seconds(60));

  // Stores `tensor` as the weight `name`, and returns its version.
  absl::StatusOr<std::string> PutWeight(const std::string& name,
                                        const v1::Tensor& tensor);

  std::unique_ptr<StubStream> OpenStream() {
    return std::make_unique<StubStream>(*stub_);
  }
  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }
  v1::Gemm::Stub& stub() { return *stub_; }

 private:
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<v1::Gemm::Stub> stub_;
};

}  // namespace gemmd::e2e

#endif  // GEMMD_TESTS_SUPPORT_STUB_CLIENT_H_
