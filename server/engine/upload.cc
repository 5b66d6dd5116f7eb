#include "server/engine/upload.h"

#include <algorithm>
#include <utility>

#include "absl/random/random.h"
#include "absl/strings/str_format.h"
#include "common/base/integer_math.h"
#include "common/base/status_macros.h"
#include "server/memory/staging_buffer.h"

namespace gemmd {
namespace {

// With a minimum size, the memory budget also bounds the number of uploads.
constexpr int64_t kMinReservationBytes = 16 << 10;

}  // namespace

Upload::Upload(const Engine& engine, TensorSpec spec, int64_t chunk_bytes,
               ReservationPtr reservation)
    : engine_(engine),
      spec_(std::move(spec)),
      chunk_bytes_(chunk_bytes),
      reservation_(std::move(reservation)),
      is_chunk_written_(CeilDiv(GetByteCount(spec_), chunk_bytes)),
      missing_chunk_count_(std::ssize(is_chunk_written_)) {}

absl::StatusOr<JobPtr> Upload::WriteChunk(
    int64_t index, const InputBuffer& chunk,
    std::move_only_function<void(const absl::Status&)> callback) {
  if (index < 0 || index >= std::ssize(is_chunk_written_)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("upload_chunk.index is %d, but %s has %d chunks", index,
                        ToString(spec_), is_chunk_written_.size()));
  }
  const int64_t offset = index * chunk_bytes_;
  const int64_t bytes = std::min(chunk_bytes_, GetByteCount(spec_) - offset);
  if (chunk.range.size != bytes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "upload_chunk.data has %d bytes, but chunk %d of %s needs %d",
        chunk.range.size, index, ToString(spec_), bytes));
  }
  if (is_chunk_written_[index].exchange(true)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "upload_chunk.index %d is a duplicate; send each chunk once", index));
  }
  const HostDeviceRange range =
      reservation_->range().GetSubrange(offset, bytes);
  CopyToStaging(*chunk.source, chunk.range, range);
  engine_.metrics.RecordChunk(bytes);

  auto job = std::make_shared<Job>();
  job->subtasks = SubtaskIterator({.inputs = range}, engine_.limits.batch);
  job->completion_handler = MakeCompletionHandler(
      [self = shared_from_this(),
       callback = std::move(callback)](const Job& completed_job) mutable {
        if (completed_job.status.ok()) --self->missing_chunk_count_;
        callback(completed_job.status);
      });
  return job;
}

UploadRegistry::UploadRegistry(const Engine& engine, int64_t chunk_bytes)
    : engine_(engine),
      chunk_bytes_(chunk_bytes),
      instance_id_(absl::BitGen()()) {}

absl::StatusOr<UploadPtr> UploadRegistry::OpenUpload(const std::string& key,
                                                     const TensorSpec& spec) {
  if (key.size() < 32 || key.size() > 64) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "open_upload.key has %d characters; use 32 to 64 random characters",
        key.size()));
  }
  const int64_t capacity = engine_.admission.GetCapacity(MemoryClass::kUpload);
  if (GetByteCount(spec) > capacity) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s has %d bytes, but the limit for an inline operand is %d; put it as "
        "a weight, or raise the daemon's --memory-bytes",
        ToString(spec), GetByteCount(spec), capacity));
  }
  GEMMD_ASSIGN_OR_RETURN(UploadPtr upload, FindOrCreateUpload(key, spec));
  if (upload->spec() == spec) return upload;
  return absl::InvalidArgumentError(absl::StrFormat(
      "open_upload is %s, but its key is already open as %s; use a new key",
      ToString(spec), ToString(upload->spec())));
}

absl::StatusOr<UploadPtr> UploadRegistry::FindOrCreateUpload(
    const std::string& key, const TensorSpec& spec) {
  absl::MutexLock lock(&mutex_);
  if (UploadPtr upload = uploads_.Find(key)) return upload;
  GEMMD_ASSIGN_OR_RETURN(
      ReservationPtr reservation,
      engine_.admission.TryReserve(
          {.memory_class = MemoryClass::kUpload,
           .bytes = std::max(GetByteCount(spec), kMinReservationBytes)}));
  auto upload = std::make_shared<Upload>(engine_, spec, chunk_bytes_,
                                         std::move(reservation));
  uploads_.Set(key, upload);
  return upload;
}

}  // namespace gemmd
