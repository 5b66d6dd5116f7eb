#include "client/cpp/internal/operand_upload.h"

#include <algorithm>
#include <map>
#include <random>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/cpp/internal/fan_out.h"
#include "client/cpp/internal/proto_conversion.h"
#include "common/base/integer_math.h"
#include "common/base/status_macros.h"
#include "common/rpc/messages.h"

namespace gemmd::client {
namespace {

// Opens the upload on each stream, and groups the streams by daemon instance.
absl::StatusOr<std::map<uint64_t, Streams>> OpenUpload(
    const std::string& key, const TensorSpec& spec,
    const UploadTargets& targets, const CallContext& call_context) {
  const Streams& streams = targets.streams;
  std::vector<uint64_t> instances(streams.size());
  const IndexedCalls open_calls = {
      .count = std::ssize(streams),
      .write =
          [&](int64_t, v1::wire::StreamCall& call, Encoder&) {
            call.mutable_open_upload()->set_key(key);
            WriteSpec(spec, *call.mutable_open_upload());
          },
      .read =
          [&](int64_t i, const ReplyView& reply) {
            instances[i] = reply.fields->instance();
            return absl::OkStatus();
          }};
  GEMMD_RETURN_IF_ERROR(FanOutCalls(open_calls, streams, call_context));
  std::map<uint64_t, Streams> streams_by_instance;
  for (int64_t i = 0; i < std::ssize(streams); ++i) {
    if (i < targets.consumer_count ||
        streams_by_instance.contains(instances[i])) {
      streams_by_instance[instances[i]].push_back(streams[i]);
    }
  }
  return streams_by_instance;
}

IndexedCalls MakeChunkCalls(const std::string& key, const TensorView& tensor) {
  const int64_t size = GetByteCount(tensor.spec);
  const auto* data = static_cast<const std::byte*>(tensor.data);
  return {.count = CeilDiv(size, kChunkBytes),
          .write =
              [=](int64_t i, v1::wire::StreamCall& call, Encoder& encoder) {
                const int64_t offset = i * kChunkBytes;
                v1::wire::UploadChunk& chunk = *call.mutable_upload_chunk();
                chunk.set_key(key);
                chunk.set_index(i);
                encoder.AttachPayload(
                    CopyToSlice(data + offset,
                                std::min(kChunkBytes, size - offset)),
                    *chunk.mutable_data());
              },
          .read = [](int64_t, const ReplyView&) { return absl::OkStatus(); }};
}

}  // namespace

absl::StatusOr<std::string> UploadOperand(
    const TensorView& tensor, const UploadTargets& targets,
    const CallContext& call_context,
    const std::function<void(double)>& progress) {
  std::string key;
  std::random_device random_device;
  for (int i = 0; i < 4; ++i) {
    absl::StrAppendFormat(&key, "%08x", random_device());
  }
  GEMMD_ASSIGN_OR_RETURN(const auto streams_by_instance,
                         OpenUpload(key, tensor.spec, targets, call_context));
  IndexedCalls chunk_calls = MakeChunkCalls(key, tensor);
  int64_t sent_chunk_count = 0;
  if (progress) {
    chunk_calls.progress = [&](int64_t completed_count) {
      progress(static_cast<double>(sent_chunk_count + completed_count) /
               static_cast<double>(chunk_calls.count *
                                   std::ssize(streams_by_instance)));
    };
  }
  for (const auto& [instance, streams] : streams_by_instance) {
    GEMMD_RETURN_IF_ERROR(FanOutCalls(chunk_calls, streams, call_context));
    sent_chunk_count += chunk_calls.count;
  }
  return key;
}

}  // namespace gemmd::client
