// Uploads: operands that arrive in chunks, and that many requests share.

#ifndef GEMMD_SERVER_ENGINE_UPLOAD_H_
#define GEMMD_SERVER_ENGINE_UPLOAD_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/base/weak_map.h"
#include "common/tensor/tensor.h"
#include "server/engine/buffers.h"
#include "server/engine/engine.h"

namespace gemmd {

// Each chunk is copied to the device as it arrives. Thread-safe.
class Upload : public std::enable_shared_from_this<Upload> {
 public:
  Upload(const Engine& engine, TensorSpec spec, int64_t chunk_bytes,
         ReservationPtr reservation);

  const TensorSpec& spec() const { return spec_; }
  const std::byte* device_data() const { return reservation_->range().device; }
  int64_t missing_chunk_count() const { return missing_chunk_count_.load(); }

  // Stages chunk `index`, and returns the job that copies it to the device. The
  // caller submits that job, and `callback` receives its status.
  //
  // InvalidArgument: the index or the size is wrong, or the chunk is a
  // duplicate.
  absl::StatusOr<JobPtr> WriteChunk(
      int64_t index, const InputBuffer& chunk,
      std::move_only_function<void(const absl::Status&)> callback);

 private:
  const Engine& engine_;
  const TensorSpec spec_;
  const int64_t chunk_bytes_;
  const ReservationPtr reservation_;
  std::vector<std::atomic<bool>> is_chunk_written_;
  std::atomic<int64_t> missing_chunk_count_;
};

using UploadPtr = std::shared_ptr<Upload>;

// The daemon's uploads by key. Thread-safe; outlives them.
class UploadRegistry {
 public:
  UploadRegistry(const Engine& engine, int64_t chunk_bytes);

  // A random number that distinguishes this process from other replicas.
  uint64_t instance_id() const { return instance_id_; }

  // Returns the upload with `key`. A new one reserves all of its memory.
  //
  // InvalidArgument:   `key` or `spec` is invalid, or `spec` can never fit.
  // ResourceExhausted: `spec` does not fit now.
  absl::StatusOr<UploadPtr> OpenUpload(const std::string& key,
                                       const TensorSpec& spec);

 private:
  absl::StatusOr<UploadPtr> FindOrCreateUpload(const std::string& key,
                                               const TensorSpec& spec);

  const Engine& engine_;
  const int64_t chunk_bytes_;
  const uint64_t instance_id_;
  absl::Mutex mutex_;
  WeakMap<std::string, Upload> uploads_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_ENGINE_UPLOAD_H_
