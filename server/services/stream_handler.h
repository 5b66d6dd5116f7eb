// A bidirectional streaming RPC that carries many requests, with flow control.

#ifndef GEMMD_SERVER_SERVICES_STREAM_HANDLER_H_
#define GEMMD_SERVER_SERVICES_STREAM_HANDLER_H_

#include <atomic>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "server/services/rpc_pipeline.h"
#include "server/services/service_context.h"
#include "server/transport/response_queue.h"

namespace gemmd {

// Reads only while the engine admits requests and the client reads responses.
// Authorizes each message, and ends the RPC once the client has half-closed and
// all responses are written. A service derives from it to decode and encode its
// messages.
class StreamHandler : public RpcPipeline {
 public:
  void Start();

 protected:
  StreamHandler(const ServiceContext& context, const ServerCallPtr& call,
                ResponseQueue::Options options);

  // These two run under the pipeline's lock. ReceiveMessage() receives each
  // message, and an error from it ends the RPC. ProcessNextEntry() then runs,
  // as flow control allows, until it returns false. It handles one entry of the
  // message, with AddRequest(), AddJob() or SendMessage().
  virtual absl::Status ReceiveMessage(const grpc::ByteBuffer& message) = 0;
  virtual bool ProcessNextEntry() = 0;

  // Runs on any thread.
  virtual grpc::ByteBuffer EncodeResponse(
      uint64_t request_id, absl::StatusOr<MatmulResult> result) = 0;

  // Asks the client to open a new stream. Runs on any thread, at each tick
  // after a drain was requested, until it returns true.
  virtual bool SendDrainNotice() = 0;

  // Stops reading, and ends the RPC with `status` after the last response.
  void BeginShutdown(absl::Status status);

  // For responses that are not results, from any thread. One that is sent later
  // must first be reserved, which keeps the RPC open.
  int64_t ReserveResponseBytes(int64_t bytes) final {
    return response_queue_.ReserveBytes(bytes);
  }
  void SendMessage(const grpc::ByteBuffer& message, int64_t reserved_bytes = 0);

 private:
  enum class ReadState : uint8_t { kIdle, kReading, kInMessage, kHalfClosed };

  bool HasResponseCapacity() final;
  bool PullInput() final;
  void OnEventProcessed() final;
  void SendResponses(absl::Span<Completion> completions) final;

  bool AreResponseBytesBelow(int64_t limit);
  void OnMessageRead(const grpc::ByteBuffer* message);
  void OnTick();
  void EnqueueResponses(std::vector<ResponseQueue::Response> responses);

  const AccessController& access_controller_;
  ResponseQueue response_queue_;
  std::atomic<bool> is_waiting_for_write_ = false;
  std::atomic<bool> is_read_requested_ = false;
  bool is_drain_notice_sent_ = false;  // Used only by OnTick().

  // Guarded by the pipeline's lock.
  ReadState read_state_ = ReadState::kIdle;
  absl::Status shutdown_status_;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_SERVICES_STREAM_HANDLER_H_
