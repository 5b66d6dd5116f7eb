// Files that are being written to a weights directory. Every call may block,
// and returns I/O errors as TranslateWriteError() does.

#ifndef GEMMD_SERVER_WEIGHTS_STORE_WEIGHT_UPLOAD_H_
#define GEMMD_SERVER_WEIGHTS_STORE_WEIGHT_UPLOAD_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "server/weights/store/directory_layout.h"

namespace gemmd {

// A file in uploads/ that is unlinked on destruction unless it was renamed. Its
// flock tells every replica's garbage collector that the writer is alive.
class TemporaryFile {
 public:
  static absl::StatusOr<std::unique_ptr<TemporaryFile>> Create(
      const DirectoryLayout& layout);

  explicit TemporaryFile(File file) : file_(std::move(file)) {}
  ~TemporaryFile();

  File& file() { return file_; }

  // Creates or replaces `path`. For durability, sync the file before this call
  // and the directory of `path` after it.
  absl::Status RenameAtomically(const std::string& path);

 private:
  File file_;
};

// A version file that is being written. Not thread-safe.
class WeightUpload {
 public:
  // Preallocates the disk space if the file system supports that.
  static absl::StatusOr<std::unique_ptr<WeightUpload>> Create(
      const DirectoryLayout& layout, const std::string& name,
      const TensorSpec& spec);

  WeightUpload(WeightInfo weight, std::unique_ptr<TemporaryFile> file);

  // InvalidArgument: the total size exceeds the byte count of the spec.
  absl::Status Append(absl::string_view bytes);

  // Computes the version, writes the final header and syncs the file.
  //
  // InvalidArgument: the total size is below the byte count of the spec.
  absl::Status Finalize();

  const WeightInfo& weight() const { return weight_; }
  TemporaryFile& temporary_file() { return *temporary_file_; }

 private:
  absl::Status MakeSizeMismatchError() const;

  WeightInfo weight_;
  std::unique_ptr<TemporaryFile> temporary_file_;
  Hasher hasher_;
  int64_t received_bytes_ = 0;
  int64_t flushed_bytes_ = 0;
};

}  // namespace gemmd

#endif  // GEMMD_SERVER_WEIGHTS_STORE_WEIGHT_UPLOAD_H_
