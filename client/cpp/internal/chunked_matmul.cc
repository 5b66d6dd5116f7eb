#include "client/cpp/internal/chunked_matmul.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <future>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/internal/connection_pool.h"
#include "client/cpp/internal/fan_out.h"
#include "client/cpp/internal/operand_upload.h"
#include "client/cpp/internal/proto_conversion.h"
#include "client/cpp/internal/request_splitter.h"
#include "client/cpp/internal/weight_calls.h"
#include "common/base/integer_math.h"
#include "common/base/status_macros.h"
#include "common/rpc/messages.h"
#include "common/tensor/convert.h"

namespace gemmd::client {
namespace {

// A shared operand of up to this size is sent inline with every row chunk.
constexpr int64_t kMaxInlineOperandBytes = kRowChunkBytes / 8;

// Limits the total size of the uploads that one call's groups hold at a time. A
// single group may exceed it.
constexpr int64_t kMaxConcurrentUploadBytes = 128 << 20;

using ProgressCallback = std::function<void(double)>;

// Returns a callback that maps [0, 1] to [range_start, range_end] of
// `progress`.
ProgressCallback ScaleProgress(const ProgressCallback& progress,
                               double range_start, double range_end) {
  if (!progress) return nullptr;
  return [&progress, range_start, range_end](double fraction) {
    progress(range_start + (range_end - range_start) * fraction);
  };
}

// The tensor to upload, if any, for each operand.
using SharedOperands = OperandArray<std::optional<TensorView>>;

class ChunkedMatmul {
 public:
  ChunkedMatmul(ConnectionPool& connection_pool,
                const CallContext& call_context,
                const ProgressCallback& progress)
      : connection_pool_(connection_pool),
        call_context_(call_context),
        progress_(progress) {}

  absl::StatusOr<MatmulResult> Run(const MatmulRequest& request) {
    validated_.request = request;
    GEMMD_RETURN_IF_ERROR(PinWeightsAndValidate());
    GEMMD_RETURN_IF_ERROR(AllocateResult());
    if (GetElementCount(validated_.op.result.dims) == 0) {
      return std::move(result_);
    }
    groups_ = SplitRequest(validated_);
    const absl::Status status = RunGroups();
    if (absl::IsInvalidArgument(status) && validated_.op.options.round_a) {
      // The daemon's error has an index relative to its chunk.
      GEMMD_RETURN_IF_ERROR(CheckRoundA(request.a, validated_.op.input_dtype(),
                                        {request.a.spec.dims}));
    }
    GEMMD_RETURN_IF_ERROR(status);
    return std::move(result_);
  }

 private:
  absl::Status PinWeightsAndValidate() {
    MatmulRequest& request = validated_.request;
    InputSpecs specs = {&request.a.spec};
    if (request.c) specs[OperandId::kC] = &request.c->spec;
    std::deque<TensorSpec> weight_specs;
    for (const OperandMembers& members : kOperandMembers) {
      Operand& operand = request.*members.operand;
      if (const auto* view = std::get_if<TensorView>(&operand)) {
        specs[members.id] = &view->spec;
      } else if (auto* weight = std::get_if<WeightRef>(&operand)) {
        GEMMD_ASSIGN_OR_RETURN(
            const WeightInfo info,
            DescribeWeight(connection_pool_, *weight, call_context_));
        result_.versions.*members.version = weight->version = info.version;
        specs[members.id] = &weight_specs.emplace_back(info.spec);
      }
    }
    GEMMD_ASSIGN_OR_RETURN(validated_.op,
                           ValidateOperation(specs, request.options));
    validated_.b_is_vector = specs[OperandId::kB]->dims.size() == 1;
    const auto is_weight = [](const Operand& operand) {
      return std::holds_alternative<WeightRef>(operand);
    };
    validated_.is_splittable =
        !(is_weight(request.scale_a) &&
          GetElementCount(specs[OperandId::kScaleA]->dims) > 1);
    validated_.b_is_batched_weight =
        is_weight(request.b) && specs[OperandId::kB]->dims.size() > 2;
    return absl::OkStatus();
  }

  absl::Status AllocateResult() {
    const TensorSpec& spec = validated_.op.result;
    std::optional<OutputView>& out = validated_.request.out;
    if (validated_.op.options.top_k) {
      GEMMD_ASSIGN_OR_RETURN(result_.indices,
                             Tensor::Allocate({DType::kI32, spec.dims}));
    }
    if (out) return ValidateOutput(*out, spec);
    GEMMD_ASSIGN_OR_RETURN(result_.d, Tensor::Allocate(spec));
    out = {spec, result_.d.data()};
    return absl::OkStatus();
  }

  // A group waits for its upload and then for its chunks, so several groups run
  // concurrently and divide the connections. Only the calling thread reports
  // progress.
  absl::Status RunGroups() {
    const Operation& op = validated_.op;
    const int64_t b_bytes =
        std::max<int64_t>(1, op.k * op.n * GetElementSize(op.input_dtype()));
    const int64_t thread_count = std::clamp<int64_t>(
        kMaxConcurrentUploadBytes / b_bytes, 1,
        std::min(std::ssize(groups_), connection_pool_.connection_count()));
    streams_per_group_ =
        CeilDiv(connection_pool_.connection_count(), thread_count);
    std::vector<std::future<absl::Status>> workers;
    for (int64_t i = 1; i < thread_count; ++i) {
      workers.push_back(std::async([this] { return RunGroupWorker(nullptr); }));
    }
    absl::Status status = RunGroupWorker(progress_);
    for (auto& worker : workers) status.Update(worker.get());
    return status;
  }

  absl::Status RunGroupWorker(const ProgressCallback& progress) {
    for (size_t i = next_group_index_++; i < groups_.size();
         i = next_group_index_++) {
      const auto group_count = static_cast<double>(groups_.size());
      const auto group_index = static_cast<double>(i);
      const ProgressCallback group_progress = ScaleProgress(
          progress, group_index / group_count, (group_index + 1) / group_count);
      absl::Status status = connection_pool_.RunWithRetries(call_context_, [&] {
        return RunGroupAttempt(groups_[i], group_progress);
      });
      if (status.ok()) continue;
      next_group_index_ = groups_.size();
      return status;
    }
    return absl::OkStatus();
  }

  SharedOperands GetSharedOperands(const ChunkGroup& group) const {
    std::vector<std::byte> scratch;
    const RowChunk first_row_chunk = {group.chunks.front().first_row, 1};
    const MatmulRequest chunk_request =
        MakeChunkRequest(first_row_chunk, validated_, scratch);
    SharedOperands shared_operands;
    for (const auto& [id, operand, version] : kOperandMembers) {
      const bool is_b = id == OperandId::kB;
      const auto* view = std::get_if<TensorView>(&(chunk_request.*operand));
      if (view == nullptr ||
          GetByteCount(view->spec) <= kMaxInlineOperandBytes ||
          (is_b && !group.shares_b)) {
        continue;
      }
      shared_operands[id] = *view;
      if (!is_b) {
        shared_operands[id]->spec.dims = {GetElementCount(view->spec.dims)};
      }
    }
    return shared_operands;
  }

  // Removes the completed chunks from `group`.
  absl::Status RunGroupAttempt(ChunkGroup& group,
                               const ProgressCallback& progress) {
    const SharedOperands shared_operands = GetSharedOperands(group);
    const int64_t upload_chunk_count =
        shared_operands[OperandId::kB]
            ? CeilDiv(GetByteCount(shared_operands[OperandId::kB]->spec),
                      kChunkBytes)
            : 0;
    const int64_t row_chunk_count = std::ssize(group.chunks);
    const double upload_fraction =
        static_cast<double>(upload_chunk_count) /
        static_cast<double>(upload_chunk_count + row_chunk_count);
    const Streams streams = connection_pool_.OpenStreams(std::min(
        std::max(upload_chunk_count, row_chunk_count), streams_per_group_));

    UploadKeys keys;
    for (const OperandId id : kOperandIds) {
      if (!shared_operands[id]) continue;
      GEMMD_ASSIGN_OR_RETURN(
          keys[id],
          UploadOperand(
              *shared_operands[id], {streams, row_chunk_count}, call_context_,
              id == OperandId::kB ? ScaleProgress(progress, 0, upload_fraction)
                                  : nullptr));
    }
    absl::Status status =
        RunChunks(group.chunks, keys, streams,
                  ScaleProgress(progress, upload_fraction, 1));
    std::erase_if(group.chunks,
                  [](const RowChunk& chunk) { return chunk.row_count == 0; });
    return status;
  }

  // Sets `row_count` to 0 in each chunk that completes.
  absl::Status RunChunks(std::vector<RowChunk>& chunks, const UploadKeys& keys,
                         const Streams& streams,
                         const ProgressCallback& progress) {
    std::vector<std::optional<OutputView>> outputs(chunks.size());
    IndexedCalls calls = {.count = std::ssize(chunks)};
    calls.write = [&](int64_t i, v1::wire::StreamCall& call, Encoder& encoder) {
      std::vector<std::byte> scratch;
      const MatmulRequest chunk_request =
          MakeChunkRequest(chunks[i], validated_, scratch);
      outputs[i] = chunk_request.out;
      WriteRequest(chunk_request,
                   {connection_pool_.recent_versions(), encoder, &keys},
                   *call.mutable_matmul());
      if (!validated_.b_is_batched_weight || !validated_.is_splittable) return;
      const auto [first, count] = GetBatchRangeOfB(chunks[i], validated_.op);
      call.mutable_matmul()->mutable_b_matrices()->set_first(first);
      call.mutable_matmul()->mutable_b_matrices()->set_count(count);
    };
    calls.read = [&](int64_t i, const ReplyView& reply) -> absl::Status {
      GEMMD_ASSIGN_OR_RETURN(
          const MatmulResult chunk_result,
          ReadResult(reply.fields->matmul(), *reply.slice_buffer, outputs[i]));
      return MergeChunkResult(std::exchange(chunks[i], {}), chunk_result);
    };
    if (progress) {
      calls.progress = [&](int64_t completed_count) {
        progress(static_cast<double>(completed_count) /
                 static_cast<double>(calls.count));
      };
    }
    return FanOutCalls(calls, streams, call_context_);
  }

  // Merges a chunk's indices and statistics into result_. Its D is in place.
  absl::Status MergeChunkResult(const RowChunk& chunk,
                                const MatmulResult& chunk_result) {
    if (validated_.op.options.top_k) {
      const int64_t row_bytes =
          validated_.op.result_column_count() * GetElementSize(DType::kI32);
      if (chunk_result.indices.data() == nullptr ||
          GetByteCount(chunk_result.indices.spec()) !=
              chunk.row_count * row_bytes) {
        return absl::InternalError(
            absl::StrCat("the response's indices are missing or do not match "
                         "its scores; expected ",
                         chunk.row_count * row_bytes, " bytes"));
      }
      std::copy_n(chunk_result.indices.data(), chunk.row_count * row_bytes,
                  result_.indices.data() + chunk.first_row * row_bytes);
    }
    const absl::MutexLock lock(&mutex_);
    result_.queue_time = std::max(result_.queue_time, chunk_result.queue_time);
    result_.device_time =
        std::max(result_.device_time, chunk_result.device_time);
    result_.batch_size = std::max(result_.batch_size, chunk_result.batch_size);
    return absl::OkStatus();
  }

  ConnectionPool& connection_pool_;
  const CallContext& call_context_;
  const ProgressCallback& progress_;
  ValidatedRequest validated_;
  std::vector<ChunkGroup> groups_;
  std::atomic<size_t> next_group_index_ = 0;
  int64_t streams_per_group_ = 0;
  absl::Mutex mutex_;  // Guards the statistics in result_ while chunks run.
  MatmulResult result_;
};

}  // namespace

absl::StatusOr<MatmulResult> RunChunkedMatmul(
    ConnectionPool& connection_pool, const MatmulRequest& request,
    const CallContext& call_context,
    const std::function<void(double)>& progress) {
  return ChunkedMatmul(connection_pool, call_context, progress).Run(request);
}

}  // namespace gemmd::client
